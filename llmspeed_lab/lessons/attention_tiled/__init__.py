"""Lesson 21. Attention in tiles."""

NAME = "attention/tiled"
