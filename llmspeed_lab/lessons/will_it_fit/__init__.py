"""Lesson 40. Will it fit? Weights, KV cache and context."""

NAME = "will_it_fit"
