"""Lesson 75. Four bits a weight: blocks, scales, and what they cost in accuracy."""

NAME = "weights/blocks"
