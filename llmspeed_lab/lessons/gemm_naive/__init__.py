"""Lesson 10. The naive kernel: one thread per output."""

NAME = "gemm/naive"
