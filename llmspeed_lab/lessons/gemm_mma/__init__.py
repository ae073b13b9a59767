"""Lesson 15. Never leave the tensor cores waiting."""

NAME = "gemm/mma"
