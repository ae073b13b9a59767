"""Lesson 24. The softmax, hidden behind the products."""

NAME = "attention/flash_hopper"
