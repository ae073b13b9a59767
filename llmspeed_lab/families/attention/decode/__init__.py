"""Attention for one query per head."""
