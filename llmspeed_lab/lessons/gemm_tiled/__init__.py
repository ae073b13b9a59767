"""12 · A block shares what it reads"""
