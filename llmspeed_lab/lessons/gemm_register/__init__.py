"""Lesson 13. A thread keeps many outputs in registers."""

NAME = "gemm/register"
