"""11 · Coalescing: a warp's addresses become sectors"""
