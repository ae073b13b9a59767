"""Lesson 70. Where a token's time goes."""

NAME = "token/eager"
