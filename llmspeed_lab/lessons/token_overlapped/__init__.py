"""Lesson 73. The gaps between kernels."""

NAME = "token/overlapped"
