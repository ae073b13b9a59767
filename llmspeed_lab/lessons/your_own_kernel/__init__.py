"""Lesson 52. Your own kernel."""

NAME = "your_own_kernel"
