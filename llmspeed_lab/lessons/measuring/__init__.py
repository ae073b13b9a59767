"""Lesson 01. Measuring."""

NAME = "measuring"
