"""Which service class, slice type and 5QI does a flow belong to?"""
