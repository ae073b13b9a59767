"""Validation: from the layouts of a GEMM's arguments to the problem that they pose."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.layout import (
    Layout,
    check_dtype,
    check_one_device,
    check_out,
    check_rank,
)
from llmspeed_lab.errors import InputError


@dataclass(frozen=True)
class GemmProblem:
    m: int
    n: int
    k: int
    dtype: torch.dtype
    out_dtype: torch.dtype
    a_k_major: bool = True  # whether k is the operand's contiguous direction
    b_k_major: bool = False
    may_allocate: bool = True  # a call with `out` takes no workspace, unless its tunables say so


def check_operands(a: Layout, b: Layout, trans_a: bool, trans_b: bool) -> tuple[Layout, Layout]:
    """Returns the operands as [M, K] and [K, N]."""
    check_rank("a", a, ("K", "M") if trans_a else ("M", "K"))
    check_rank("b", b, ("N", "K") if trans_b else ("K", "N"))
    check_one_device(a=a, b=b)
    check_dtype("b", b, a.dtype, like="a")
    a = a.transposed() if trans_a else a
    b = b.transposed() if trans_b else b
    if a.shape[1] != b.shape[0]:
        after = " after transposing" if trans_a or trans_b else ""
        raise InputError(
            f"a has shape {list(a.shape)} and b {list(b.shape)}{after}, "
            "but a needs as many columns as b has rows"
        )
    return a, b


def check_outputs(problem: GemmProblem, a: Layout, c: Layout | None, out: Layout | None) -> None:
    check_one_device(a=a, c=c, out=out)
    shape = (problem.m, problem.n)
    if out:
        check_dtype("out", out, problem.out_dtype, like="the result")
        check_out(out, shape)
    if c:
        check_dtype("c", c, problem.out_dtype, like="the result")
        pairs = zip(reversed(c.shape), reversed(shape), strict=False)
        if len(c.shape) > 2 or any(size not in (1, wanted) for size, wanted in pairs):
            raise InputError(f"c has shape {list(c.shape)}, but must broadcast to {list(shape)}")


def is_k_major(outer_by_k: Layout) -> bool:
    """Which way to read an operand. Unless it is plainly the other way round, along k."""
    if outer_by_k.has_vector_rows():
        return True
    outer_stride, k_stride = outer_by_k.strides
    return not outer_by_k.transposed().has_vector_rows() and k_stride <= outer_stride
