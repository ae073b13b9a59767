"""25 · The backward pass"""
