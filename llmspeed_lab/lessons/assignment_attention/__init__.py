"""Assignment 81. Flash attention from an empty file."""

NAME = "assignment/attention"
