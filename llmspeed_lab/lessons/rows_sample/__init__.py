"""Lesson 74. Sampling: choosing a token without sorting."""

NAME = "rows/sample"
