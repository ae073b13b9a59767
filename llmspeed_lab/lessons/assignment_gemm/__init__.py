"""Assignment 80. A matmul from an empty file."""

NAME = "assignment/gemm"
