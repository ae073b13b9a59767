"""Lesson 26. Masks: the tiles that are never visited."""

NAME = "attention/masks"
