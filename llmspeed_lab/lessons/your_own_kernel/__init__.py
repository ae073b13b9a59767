"""52 · Your own kernel"""
