"""Which small cell should serve a vehicle?"""
