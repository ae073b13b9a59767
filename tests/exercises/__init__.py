"""The checker and the grader."""
