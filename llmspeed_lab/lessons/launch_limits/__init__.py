"""Lesson 50. Launch limits: too many resources requested."""

NAME = "launch_limits"
