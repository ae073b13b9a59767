"""Lesson 15. Pipelining: keeping the tensor cores busy."""

NAME = "gemm/mma"
