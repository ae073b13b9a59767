"""Lesson 76. Unpacking into tensor-core fragments, for many rows."""

NAME = "weights/mma"
