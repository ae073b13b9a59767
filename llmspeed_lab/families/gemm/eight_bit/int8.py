"""Calls gemm/int8: a plan, made once per pair of layouts, and the launch that follows it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.layout import VECTOR_BYTES, Layout, LayoutKey, layout_key
from llmspeed_lab.core.observers import Work, announce, observers
from llmspeed_lab.core.plan import Plan, cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.eight_bit import operands
from llmspeed_lab.families.gemm.problem import check_operands, is_k_major
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import HOPPER, Target, target_for
from llmspeed_lab.multiples import round_up

MAX_K = 2**17 - 1  # one more product of -128 and -128 would overflow INT32

_PARAMS = Struct("Int8Params", product=operands.PRODUCT, b_by_rows=operands.BYTE_MATRIX)
_NO_MATRIX = (0, 0, 0, 0)


@dataclass(frozen=True)
class Int8Problem:
    m: int
    n: int
    k: int
    b_k_major: bool = True
    wgmma: int | None = None  # the tunable, if it is set: each kernel has tiles of its own


@dataclass(frozen=True, eq=False, repr=False)
class Int8Stage(CudaStage[Int8Problem]):
    family = "int8"
    params = _PARAMS

    def __call__(self, a: torch.Tensor, b: torch.Tensor, **tunables: Any) -> torch.Tensor:
        return run_int8(self, a, b, self.check_tunables(tunables))

    def problem_defines(self, problem: Int8Problem) -> Defines:
        return {"ELEMENT": "fp16", "OUTPUT": "fp32"}  # only their sizes matter

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[Int8Problem]:
        for size in (8192, 1536, 1024, 64):
            yield Int8Problem(size, size, size)

    def kernel(self, problem: Int8Problem, target: Target, overrides: Overrides = ()) -> Kernel:
        wgmma = dict(overrides).get("wgmma")
        if wgmma and target.emulated:
            target = replace(target, arch=HOPPER)
        if wgmma and not target.is_hopper:
            raise InputError(f"wgmma is 1, which needs sm_{HOPPER}, but this is {target}")
        return super().kernel(replace(problem, wgmma=wgmma), target, overrides)

    def workspace_bytes(
        self, problem: Int8Problem, target: Target, overrides: Overrides = ()
    ) -> int:
        return 0 if problem.b_k_major else problem.n * round_up(problem.k, VECTOR_BYTES)


@dataclass(frozen=True, slots=True)
class _Plan(Plan):
    problem: Int8Problem
    copy_a: bool
    copy_b: bool


def run_int8(
    stage: Int8Stage, a: torch.Tensor, b: torch.Tensor, overrides: Overrides = ()
) -> torch.Tensor:
    plan = plan_int8(stage, layout_key("a", a), layout_key("b", b), overrides)
    plan.check_work()
    m, n, k = plan.problem.m, plan.problem.n, plan.problem.k
    out = a.new_empty((m, n), dtype=torch.int32)
    if m == 0 or n == 0:
        return out

    a = operands.padded(a) if plan.copy_a else a
    b = b.t() if plan.problem.b_k_major else b
    b = operands.padded(b) if plan.copy_b else b
    b_along_k = b if plan.problem.b_k_major else b.new_empty((n, a.shape[1]))
    to_transpose = _NO_MATRIX if b_along_k is b else operands.byte_fields(b)
    if observers.get():
        work = Work(2 * m * n * k, (m + n) * k + out.nbytes)
        announce(operands.KnownLaunch(a.device, True, work))
    params = _PARAMS.pack(*operands.product_fields(a, b_along_k, out), *to_transpose)
    plan.kernel.launch(params, (a, b, b_along_k, out))
    return out


@cached_plan
def plan_int8(stage: Int8Stage, a_key: LayoutKey, b_key: LayoutKey, overrides: Overrides) -> _Plan:
    target = target_for(Layout(*a_key).device)
    stage.check_runs_on(target, "a", Layout(*a_key).dtype)
    a, b = check_operands(Layout(*a_key), Layout(*b_key), False, False)
    (m, k), n = a.shape, b.shape[1]
    if k > MAX_K:
        raise InputError(
            f"a has {k:,} columns, but int32 is only sure to hold sums of up to {MAX_K:,} products"
        )
    problem = Int8Problem(m, n, k, is_k_major(b.transposed()))
    kernel = stage.kernel(problem, target, overrides)
    return _Plan(
        kernel,
        emulated_work=operands.emulated_work(m, n, k, kernel.defines) if target.emulated else 0,
        problem=problem,
        copy_a=not a.has_vector_rows(),
        copy_b=not (b.transposed() if problem.b_k_major else b).has_vector_rows(),
    )
