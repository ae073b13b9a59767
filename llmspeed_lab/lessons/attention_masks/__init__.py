"""Lesson 26. The tiles that are never visited."""

NAME = "attention/masks"
