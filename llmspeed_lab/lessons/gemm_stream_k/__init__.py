"""Lesson 18."""

NAME = "gemm/stream_k"
