"""Lesson 71. The cost of a launch."""

NAME = "token/graph"
