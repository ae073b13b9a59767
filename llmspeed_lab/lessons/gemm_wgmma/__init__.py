"""Lesson 16. Let the hardware carry the tiles."""

NAME = "gemm/wgmma"
