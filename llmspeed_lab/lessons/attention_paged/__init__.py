"""Lesson 43. A cache in pages."""

NAME = "attention/paged"
