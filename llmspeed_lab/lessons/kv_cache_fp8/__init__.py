"""41 · An FP8 cache"""
