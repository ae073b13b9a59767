"""Lesson 22. Flash attention."""

NAME = "attention/flash"
