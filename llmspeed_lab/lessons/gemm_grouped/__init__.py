"""Lesson 32. All the experts in one launch."""

NAME = "gemm/grouped"
