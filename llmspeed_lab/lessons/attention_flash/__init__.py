"""22 · Flash attention"""
