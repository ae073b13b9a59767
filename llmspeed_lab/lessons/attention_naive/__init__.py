"""Lesson 20. Naive attention: the formula as it stands."""

NAME = "attention/naive"
