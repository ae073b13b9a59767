"""Lesson 30. Multiply bytes."""

NAME = "gemm/int8"
