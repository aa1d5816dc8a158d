"""Which mmWave beam, or beam pair, should serve a user?"""
