"""Lesson 14. Tensor cores."""

NAME = "gemm/wmma"
