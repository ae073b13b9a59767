"""42 · Decoding: split the keys"""
