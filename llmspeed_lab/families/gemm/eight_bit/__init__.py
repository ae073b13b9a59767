"""The 8-bit products: INT8, block-scaled FP8, and FP8 in groups."""
