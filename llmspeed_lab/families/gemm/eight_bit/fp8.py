"""Calls gemm/fp8: a plan, made once per set of layouts, and the launch that follows it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.observers import Work, announce, observers
from llmspeed_lab.core.plan import Plan, cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides
from llmspeed_lab.dtypes import DTYPE_NAMES, DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.eight_bit import operands
from llmspeed_lab.families.gemm.eight_bit.scaled import (
    SQUARE_BLOCK,
    ScaledKeys,
    check_scaled,
    scaled_keys,
)
from llmspeed_lab.jit.recipes import Defines


@dataclass(frozen=True)
class Fp8Problem:
    m: int
    n: int
    k: int
    out_dtype: torch.dtype = torch.bfloat16


@dataclass(frozen=True, eq=False, repr=False)
class Fp8Stage(CudaStage[Fp8Problem]):
    family = "fp8"
    params = operands.SCALED_PRODUCT

    def __call__(
        self,
        a: torch.Tensor,
        a_scales: torch.Tensor,
        b: torch.Tensor,
        b_scales: torch.Tensor,
        out_dtype: torch.dtype = torch.bfloat16,
        **tunables: Any,
    ) -> torch.Tensor:
        overrides = self.check_tunables(tunables)
        if not isinstance(out_dtype, torch.dtype) or out_dtype not in DTYPE_NAMES:
            raise InputError(
                f"out_dtype is {out_dtype!r}, but must be float32, float16 or bfloat16"
            )
        plan = plan_fp8(self, scaled_keys(a, a_scales, b, b_scales), out_dtype, overrides)
        plan.check_work()
        out = a.new_empty((a.shape[0], b.shape[0]), dtype=out_dtype)
        if out.numel() == 0:
            return out

        if observers.get():
            moved = sum(each.nbytes for each in (a, a_scales, b, b_scales, out))
            work = Work(2 * out.numel() * a.shape[1], moved)
            announce(operands.KnownLaunch(a.device, True, work))
        a = operands.padded(a) if plan.copy_a else a
        b = operands.padded(b) if plan.copy_b else b
        params = operands.SCALED_PRODUCT.pack(
            *operands.product_fields(a, b, out), *operands.scale_fields(a_scales, b_scales)
        )
        plan.kernel.launch(params, (a, a_scales, b, b_scales, out))
        return out

    def problem_defines(self, problem: Fp8Problem) -> Defines:
        output = DTYPE_NAMES[problem.out_dtype]
        return {"ELEMENT": "fp16", "OUTPUT": output, "B_BLOCK": SQUARE_BLOCK[0]}

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[Fp8Problem]:
        out_dtypes = reversed(DTYPES.values()) if every_layout else [torch.bfloat16]
        for out_dtype, size in itertools.product(out_dtypes, (8192, 1536, 1024, 64)):
            yield Fp8Problem(size, size, size, out_dtype)


@dataclass(frozen=True, slots=True)
class _Plan(Plan):
    copy_a: bool
    copy_b: bool


@cached_plan
def plan_fp8(
    stage: Fp8Stage, keys: ScaledKeys, out_dtype: torch.dtype, overrides: Overrides
) -> _Plan:
    a, b, target = check_scaled(stage, keys, ("N", "K"), SQUARE_BLOCK)
    (m, k), n = a.shape, b.shape[0]
    kernel = stage.kernel(Fp8Problem(m, n, k, out_dtype), target, overrides)
    return _Plan(
        kernel,
        emulated_work=operands.emulated_work(m, n, k, kernel.defines) if target.emulated else 0,
        copy_a=not a.has_vector_rows(),
        copy_b=not b.has_vector_rows(),
    )
