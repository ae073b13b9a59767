"""Lesson 04. Softmax: three passes become one."""

NAME = "rows/softmax"
