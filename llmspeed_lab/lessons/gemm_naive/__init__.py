"""10 · The naive kernel: one thread per output"""
