"""13 · A thread keeps many outputs in registers"""
