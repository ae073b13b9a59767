"""Matrix multiplication in eight bits."""

from collections.abc import Sequence

import torch

from llmspeed_lab.families.gemm.eight_bit.grouped import run_grouped
from llmspeed_lab.families.gemm.eight_bit.int8 import run_int8
from llmspeed_lab.families.gemm.eight_bit.ladder import FP8, GROUPED, INT8
from llmspeed_lab.families.gemm.eight_bit.quantize import quantize


def tensor_core_gemm_int8(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """`a @ b` in int32, exactly, for int8 a [M, K] and b [K, N] with K under 131,072.

    A transposed view `w.t()` is read in place. A row-major b is transposed first.
    """
    return run_int8(INT8, a, b)


def quantize_fp8(
    x: torch.Tensor, block: tuple[int, int] = (1, 128)
) -> tuple[torch.Tensor, torch.Tensor]:
    """e4m3 values of x's shape, and a float32 scale for each block: x ≈ value × scale.

    Args:
        x: [..., rows, columns]; float32, float16 or bfloat16; any strides.
        block: (1, 128), (128, 128) or (128, 1). Its largest magnitude becomes 448. A block that
            holds NaN or an infinity gets NaN for its scale.
    """
    return quantize(x, block)


def fp8_gemm(
    a: torch.Tensor,
    a_scales: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    out_dtype: torch.dtype = torch.bfloat16,
) -> torch.Tensor:
    """`a @ b.t()` for e4m3 a [M, K] in blocks of 1 × 128, and b [N, K] in blocks of 128 × 128.

    Every 128 values of K, the sums are scaled and added up in FP32. On a GPU it needs Hopper.
    """
    return FP8(a, a_scales, b, b_scales, out_dtype)


def m_grouped_fp8_gemm(
    a: torch.Tensor,
    a_scales: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    group_sizes: Sequence[int] | torch.Tensor,
) -> torch.Tensor:
    """`fp8_gemm` of each group of a's rows with its own matrix of b [G, N, K], in bfloat16.

    Args:
        group_sizes: How many rows each of up to 512 groups has. On the host they must add up to
            M. On the GPU they are clamped, and rows that no group covers come out as zero.
    """
    return run_grouped(GROUPED, False, a, a_scales, b, b_scales, group_sizes)


def k_grouped_fp8_gemm(
    a: torch.Tensor,
    a_scales: torch.Tensor,
    b: torch.Tensor,
    b_scales: torch.Tensor,
    group_sizes: Sequence[int] | torch.Tensor,
    c: torch.Tensor | None = None,
) -> torch.Tensor:
    """Float32 [G, M, N]: for each group of columns of a [M, K] and b [N, K], `a @ b.t()` over it.

    Both operands are in blocks of 1 × 128. These are the gradients of the experts' weights.

    Args:
        group_sizes: Up to 512 multiples of 128, zero included. On the host they must add up to K.
            On the GPU they are rounded down and clamped.
        c: Float32 [G, M, N], which is added to the result.
    """
    return run_grouped(GROUPED, True, a, a_scales, b, b_scales, group_sizes, c)
