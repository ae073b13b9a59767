"""Lesson 60. A real model."""

NAME = "model/rms_norm"
