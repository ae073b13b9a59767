"""Lesson 41. An FP8 cache."""

NAME = "kv_cache/fp8"
