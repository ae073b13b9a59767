"""Lesson 23. Flash attention on tensor cores."""

NAME = "attention/flash_mma"
