"""Which MCS, repetitions, units and tones should an NB-IoT device get?"""
