"""00 · Start here"""
