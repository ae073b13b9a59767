"""Lesson 42. Decoding: split the keys."""

NAME = "attention/decode"
