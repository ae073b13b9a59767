"""Lesson 72. A product with one row."""

NAME = "token/fused"
