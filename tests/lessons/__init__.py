"""One file for each lesson, with its pictures and the answers to its exercise."""
