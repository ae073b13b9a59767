"""14 · Tensor cores"""
