"""Lesson 12. Tiling in shared memory."""

NAME = "gemm/tiled"
