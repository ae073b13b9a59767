"""30 · Multiply bytes"""
