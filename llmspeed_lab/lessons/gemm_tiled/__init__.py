"""Lesson 12. A block shares what it reads."""

NAME = "gemm/tiled"
