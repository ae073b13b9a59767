"""Lesson 17. One job for each warp."""

NAME = "gemm/persistent"
