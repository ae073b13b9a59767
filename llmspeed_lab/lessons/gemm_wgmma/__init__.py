"""16 · Let the hardware carry the tiles"""
