"""Lesson 51. Debugging and profiling."""

NAME = "debugging"
