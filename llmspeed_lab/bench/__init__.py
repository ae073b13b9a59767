"""Suites, the record, and results files."""
