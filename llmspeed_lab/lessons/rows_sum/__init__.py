"""Lesson 03. A reduction: atomics, a tree, warp shuffles."""

NAME = "rows/sum"
