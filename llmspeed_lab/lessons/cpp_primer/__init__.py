"""Lesson 06. The C++ that the lessons use."""

NAME = "cpp_primer"
