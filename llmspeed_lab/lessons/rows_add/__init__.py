"""Lesson 02. The first kernel: as fast as memory, and no faster."""

NAME = "rows/add"
