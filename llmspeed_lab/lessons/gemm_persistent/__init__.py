"""Lesson 17. Warp specialisation and persistent kernels."""

NAME = "gemm/persistent"
