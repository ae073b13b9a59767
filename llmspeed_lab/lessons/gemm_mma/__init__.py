"""Lesson 15. A pipeline that keeps the tensor cores busy."""

NAME = "gemm/mma"
