"""Reads CUDA, and turns what the preprocessor has made of it into C++.

It imports only the standard library, so that the grader can run it in a process of its own.
"""
