"""The FP8 cache of keys and values."""
