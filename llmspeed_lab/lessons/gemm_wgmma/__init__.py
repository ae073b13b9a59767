"""Lesson 16. TMA and WGMMA: Hopper's asynchronous units."""

NAME = "gemm/wgmma"
