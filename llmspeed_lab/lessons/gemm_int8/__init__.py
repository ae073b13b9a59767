"""Lesson 30. INT8 matmul."""

NAME = "gemm/int8"
