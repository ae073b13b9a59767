"""21 · Attention in tiles"""
