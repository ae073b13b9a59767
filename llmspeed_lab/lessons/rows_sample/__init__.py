"""Lesson 74. Choosing a token without sorting."""

NAME = "rows/sample"
