"""Attention: forward, backward, decode, and the KV cache."""
