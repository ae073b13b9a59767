"""GEMM's reference, tolerance, FLOPs, bytes and peer."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.case import (
    Expected,
    Inputs,
    ProductCase,
    random_normal,
    summation_error,
)
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.gemm.call import GemmStage
from llmspeed_lab.families.gemm.problem import GemmProblem

CUBLAS = "cuBLAS"


def expected_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    alpha: float = 1.0,
    beta: float = 0.0,
    *,
    c: torch.Tensor | None = None,
) -> Expected:
    a, b = a.double(), b.double()
    exact, magnitude = alpha * (a @ b), abs(alpha) * (a.abs() @ b.abs())
    if beta and c is not None:
        exact, magnitude = exact + beta * c.double(), magnitude + (beta * c.double()).abs()
    return Expected(exact, summation_error(a.shape[1]) * magnitude)


@dataclass(frozen=True)
class GemmCase(ProductCase):
    dtype: str = "fp16"
    linear: bool = False  # b is the transposed view of an [N, K] weight, as in a linear layer
    fp32_out: bool = False  # otherwise the result has the inputs' dtype

    def __str__(self) -> str:
        notes = (" to fp32" if self.fp32_out else "") + (" linear" if self.linear else "")
        return f"{self.m}x{self.n}x{self.k} {self.dtype}{notes}"

    @property
    def out_dtype(self) -> torch.dtype:
        return torch.float32 if self.fp32_out else DTYPES[self.dtype]

    @property
    def problem(self) -> GemmProblem:
        sizes = (self.m, self.n, self.k)
        return GemmProblem(*sizes, DTYPES[self.dtype], self.out_dtype, b_k_major=self.linear)

    def sample(self, tile: int, steps: int) -> "GemmCase":
        return replace(self, m=tile, n=tile, k=64 * steps)

    @property
    def input_bytes(self) -> int:
        return (self.m + self.n) * self.k * DTYPES[self.dtype].itemsize

    @property
    def output_bytes(self) -> int:
        return self.m * self.n * self.out_dtype.itemsize

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        b_shape = (self.n, self.k) if self.linear else (self.k, self.n)
        a, b = random_normal([(self.m, self.k), b_shape], DTYPES[self.dtype], device, seed, scale)
        return a, b.t() if self.linear else b

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        stage = fn.func if isinstance(fn, functools.partial) else fn
        if isinstance(stage, GemmStage):
            return functools.partial(fn, out_dtype=self.out_dtype)
        return fn

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        a, b = inputs
        return torch.mm(a, b, out_dtype=torch.float32) if self.fp32_out else torch.mm(a, b)

    def expected(self, *inputs: torch.Tensor) -> Expected:
        a, b = inputs
        return expected_gemm(a, b)

    def describe_slack(self) -> str:
        return (
            f"the roundings of {self.k} additions in FP32, which add up like a random walk: "
            "(4 + √K) × 1.2e-07 of the sum of |a| × |b|."
        )

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return {CUBLAS: self.pytorch}
