"""Lesson 24. Flash attention on Hopper: the softmax overlaps the matmuls."""

NAME = "attention/flash_hopper"
