"""Lesson 31. FP8 with block scales."""

NAME = "gemm/fp8"
