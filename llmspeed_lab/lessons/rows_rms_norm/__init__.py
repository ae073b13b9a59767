"""Lesson 05. Kernel fusion: the bytes that are never written."""

NAME = "rows/rms_norm"
