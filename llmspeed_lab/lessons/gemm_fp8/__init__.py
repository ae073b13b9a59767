"""31 · Floats of one byte"""
