"""Lesson 00. Start here."""

NAME = "start_here"
