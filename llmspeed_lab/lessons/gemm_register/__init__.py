"""Lesson 13. Register tiles: a thread computes many outputs."""

NAME = "gemm/register"
