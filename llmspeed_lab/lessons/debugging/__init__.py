"""51 · Debugging and profiling"""
