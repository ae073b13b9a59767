"""Lesson 71. CUDA graphs: the cost of a launch."""

NAME = "token/graph"
