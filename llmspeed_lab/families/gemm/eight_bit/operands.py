"""What the 8-bit stages share: how a matrix of bytes reaches a kernel, and a call's work."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.layout import with_vector_rows
from llmspeed_lab.core.observers import Launch, Work
from llmspeed_lab.core.params import MATRIX
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, INT64, POINTER, Struct
from llmspeed_lab.multiples import round_up

E4M3 = torch.float8_e4m3fn
STEP_K = 128  # the values of k in a step of the pipeline, and under one scale

# The structs in cuda/eight_bit/params.cuh.
BYTE_MATRIX = Struct("ByteMatrix", pairs=POINTER, row_stride=INT64, rows=INT, row_pairs=INT)
PRODUCT = Struct("Product", a=BYTE_MATRIX, b=BYTE_MATRIX, out=POINTER, m=INT, n=INT)
SCALED_PRODUCT = Struct("ScaledProduct", product=PRODUCT, a_scales=MATRIX, b_scales=MATRIX)

Fields = tuple[int, ...]


@dataclass(frozen=True)
class KnownLaunch(Launch):
    eight_bits = True

    known_work: Work

    def work(self) -> Work:
        return self.known_work


def padded(matrix: torch.Tensor) -> torch.Tensor:
    """A copy of a matrix of bytes, whose rows are whole 16-byte chunks."""
    return with_vector_rows(matrix.view(torch.uint8))


def byte_fields(matrix: torch.Tensor) -> Fields:
    rows, width = matrix.shape
    return matrix.data_ptr(), matrix.stride(0) // 2, rows, width // 2


def product_fields(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Fields:
    return *byte_fields(a), *byte_fields(b), out.data_ptr(), *out.shape[-2:]


def scale_fields(a_scales: torch.Tensor, b_scales: torch.Tensor) -> Fields:
    return a_scales.data_ptr(), *a_scales.stride(), b_scales.data_ptr(), *b_scales.stride()


def emulated_work(m: int, n: int, k: int, defines: Defines) -> int:
    rows, cols = int(defines["BLOCK_M"]), int(defines["BLOCK_N"])
    return round_up(m, rows) * round_up(n, cols) * round_up(k or 1, 32)
