"""Assignment 82. A fused decode step from an empty file."""

NAME = "assignment/decode"
