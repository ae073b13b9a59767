"""Lesson 11. Coalescing: a warp's addresses become sectors."""

NAME = "gemm/coalesced"
