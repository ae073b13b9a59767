"""20 · Attention, as the formula says it"""
