"""Lesson 32. Grouped GEMM: all the experts in one launch."""

NAME = "gemm/grouped"
