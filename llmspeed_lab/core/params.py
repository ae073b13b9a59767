"""The structs of cuda/common/ that the parameters of any subject are made of."""

from llmspeed_lab.jit.structs import INT64, POINTER, Struct

MATRIX = Struct("Matrix", data=POINTER, row_stride=INT64, col_stride=INT64)
