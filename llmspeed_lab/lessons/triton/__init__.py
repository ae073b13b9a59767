"""Lesson 53. The same kernels in Triton."""

NAME = "triton"
