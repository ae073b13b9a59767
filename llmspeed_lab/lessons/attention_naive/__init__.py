"""Lesson 20. Attention, as the formula says it."""

NAME = "attention/naive"
