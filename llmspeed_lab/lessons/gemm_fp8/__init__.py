"""Lesson 31. Floats of one byte."""

NAME = "gemm/fp8"
