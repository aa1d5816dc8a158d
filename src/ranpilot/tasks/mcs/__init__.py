"""Which modulation and coding scheme should a link use?"""
