"""Lesson 25. The backward pass."""

NAME = "attention/backward"
