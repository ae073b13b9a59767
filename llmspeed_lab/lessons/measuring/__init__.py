"""01 · Measuring"""
