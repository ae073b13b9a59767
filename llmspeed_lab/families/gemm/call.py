"""Calls a GEMM stage: a plan, made once per set of layouts, and the launch that follows it."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.arguments import as_factor, claim_out
from llmspeed_lab.core.layout import Layout, LayoutKey, layout_key, with_vector_rows
from llmspeed_lab.core.observers import Launch, Work, announce, observers
from llmspeed_lab.core.params import MATRIX
from llmspeed_lab.core.plan import Plan, cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.problem import (
    GemmProblem,
    check_operands,
    check_outputs,
    is_k_major,
)
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import FLOAT, INT, Struct
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import round_up

GEMM_PARAMS = Struct(
    "GemmParams",
    a=MATRIX,
    b=MATRIX,
    c=MATRIX,
    out=MATRIX,
    m=INT,
    n=INT,
    k=INT,
    alpha=FLOAT,
    beta=FLOAT,
)
_NO_MATRIX = (0, 0, 0)

# Takes the fields of GemmParams, and the tensors that they point into: a, b, c and out.
Launcher = Callable[[tuple[float, ...], tuple[Any, ...]], None]


@dataclass(frozen=True, eq=False, repr=False)
class GemmStage(CudaStage[GemmProblem]):
    family = "gemm"
    params = GEMM_PARAMS

    tensor_cores: bool = False  # then the result is float32, unless asked otherwise
    built_per_layout: bool = False  # the source wants A_K_MAJOR and B_K_MAJOR
    needs_vector_rows: bool = False  # other operands are copied first
    more_samples: tuple[tuple[int, int, int], ...] = ()  # sizes whose tiles no square reaches

    def __call__(
        self,
        a: torch.Tensor,
        b: torch.Tensor,
        alpha: float = 1.0,
        beta: float = 0.0,
        trans_a: bool = False,
        trans_b: bool = False,
        *,
        c: torch.Tensor | None = None,
        out: torch.Tensor | None = None,
        out_dtype: torch.dtype | None = None,
        **tunables: Any,
    ) -> torch.Tensor:
        overrides = self.check_tunables(tunables)
        return run_gemm(self, a, b, alpha, beta, trans_a, trans_b, c, out, out_dtype, overrides)

    def tuning_like(self, newer: Tuning, problem: GemmProblem, older: Target) -> Tuning:
        """Shallower steps take less shared memory, and load the same."""
        tuning = super().tuning_like(newer, problem, older)
        is_wide = "stages" in tuning and "block_k" in tuning and tuning["block_n"] > 128
        return tuning | {"block_k": 32} if is_wide else tuning

    def launcher(self, problem: GemmProblem, target: Target, overrides: Overrides) -> Launcher:
        kernel, pack = self.kernel(problem, target, overrides), GEMM_PARAMS.pack
        return lambda fields, used: kernel.launch(pack(*fields), used)

    def problem_defines(self, problem: GemmProblem) -> Defines:
        defines: dict[str, int | str] = {
            "ELEMENT": DTYPE_NAMES[problem.dtype],
            "OUTPUT": DTYPE_NAMES[problem.out_dtype],
        }
        if self.built_per_layout:
            defines |= {"A_K_MAJOR": int(problem.a_k_major), "B_K_MAJOR": int(problem.b_k_major)}
        return defines

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[GemmProblem]:
        out_dtypes = (dtype, torch.float32) if self.tensor_cores else (dtype,)
        layouts = [(True, False), (True, True), (False, False), (False, True)]
        squares = [(size, size, size) for size in (8192, 2048, 1024, 512, 64)]
        for sizes, out_dtype, majors in itertools.product(
            (*squares, *self.more_samples), out_dtypes, layouts if every_layout else layouts[:1]
        ):
            yield GemmProblem(*sizes, dtype, out_dtype, *majors)


# Picks a stage on tensor cores. It is also told whether an operand lacks rows of whole vectors.
Choice = Callable[[GemmProblem, bool, Target], GemmStage]


@dataclass(frozen=True, slots=True)
class _Plan(Plan):
    stage: GemmStage
    problem: GemmProblem
    launch: Launcher
    copy_a: bool
    copy_b: bool


@dataclass(frozen=True)
class _GemmLaunch(Launch):
    problem: GemmProblem
    c_bytes: int

    def work(self) -> Work:
        p = self.problem
        operands, result = (p.m + p.n) * p.k * p.dtype.itemsize, p.m * p.n * p.out_dtype.itemsize
        return Work(2 * p.m * p.n * p.k, operands + self.c_bytes + result)


def run_gemm(
    stage: GemmStage | Choice,
    a: torch.Tensor,
    b: torch.Tensor,
    alpha: float,
    beta: float,
    trans_a: bool,
    trans_b: bool,
    c: torch.Tensor | None,
    out: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    overrides: Overrides = (),
) -> torch.Tensor:
    alpha, beta = as_factor("alpha", alpha), as_factor("beta", beta)
    if beta and c is None:
        raise InputError(f"beta is {beta}, so c is needed: the result is alpha * a @ b + beta * c")
    if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        raise InputError(f"out_dtype is {out_dtype!r}, but must be a torch.dtype")
    plan = plan_gemm(
        stage,
        layout_key("a", a),
        layout_key("b", b),
        bool(trans_a),
        bool(trans_b),
        None if c is None else layout_key("c", c),
        None if out is None else layout_key("out", out),
        out_dtype,
        overrides,
    )
    plan.check_work()
    problem = plan.problem
    m, n = problem.m, problem.n

    c = c.expand(m, n) if c is not None and beta else None
    if out is None:
        out = a.new_empty(m, n, dtype=problem.out_dtype)
    else:
        # Each element of c is read by the thread that then writes it, so c may be out itself.
        claim_out(out, a=a, b=b, c=None if c is not None and _is_same_view(c, out) else c)
    if m == 0 or n == 0:
        return out

    a = a.t() if trans_a else a
    b = b.t() if trans_b else b
    if plan.copy_a:
        a = with_vector_rows(a) if problem.a_k_major else with_vector_rows(a.t()).t()
    if plan.copy_b:
        b = with_vector_rows(b.t()).t() if problem.b_k_major else with_vector_rows(b)
    fields = (
        *(a.data_ptr(), *a.stride()),
        *(b.data_ptr(), *b.stride()),
        *(_NO_MATRIX if c is None else (c.data_ptr(), *c.stride())),
        *(out.data_ptr(), *out.stride()),
        *(m, n, problem.k, alpha, beta),
    )
    if observers.get():
        announce(_GemmLaunch(a.device, plan.stage.tensor_cores, problem, _distinct_bytes(c)))
    plan.launch(fields, (a, b, c, out))
    return out


@cached_plan
def plan_gemm(
    stage: GemmStage | Choice,
    a_key: LayoutKey,
    b_key: LayoutKey,
    trans_a: bool,
    trans_b: bool,
    c_key: LayoutKey | None,
    out_key: LayoutKey | None,
    out_dtype: torch.dtype | None,
    overrides: Overrides,
) -> _Plan:
    a, b = check_operands(Layout(*a_key), Layout(*b_key), trans_a, trans_b)
    c, out = (key and Layout(*key) for key in (c_key, out_key))
    target = target_for(a.device)
    (m, k), n = a.shape, b.shape[1]
    majors = is_k_major(a), is_k_major(b.transposed())
    result = out_dtype or (out.dtype if out else torch.float32)
    problem = GemmProblem(m, n, k, a.dtype, result, *majors, may_allocate=out is None)
    if not isinstance(stage, GemmStage):
        in_place = all(x.has_vector_rows() or x.transposed().has_vector_rows() for x in (a, b))
        stage = stage(problem, not in_place, target)
    stage.check_runs_on(target, "a", a.dtype)

    problem = replace(problem, out_dtype=_result_dtype(stage, a, out, out_dtype))
    if not stage.built_per_layout:
        problem = replace(problem, a_k_major=True, b_k_major=False)
    check_outputs(problem, a, c, out)

    a_as_read = a if problem.a_k_major else a.transposed()
    b_as_read = b.transposed() if problem.b_k_major else b
    kernel = stage.kernel(problem, target, overrides)
    return _Plan(
        kernel,
        emulated_work=_work(problem, kernel.defines) if target.emulated else 0,
        stage=stage,
        problem=problem,
        launch=stage.launcher(problem, target, overrides),
        copy_a=stage.needs_vector_rows and not a_as_read.has_vector_rows(),
        copy_b=stage.needs_vector_rows and not b_as_read.has_vector_rows(),
    )


def _result_dtype(
    stage: GemmStage, a: Layout, out: Layout | None, out_dtype: torch.dtype | None
) -> torch.dtype:
    if not stage.tensor_cores:
        if out_dtype not in (None, a.dtype):
            raise InputError(
                f"out_dtype is {out_dtype}, but {stage.name} returns {a.dtype}, like a"
            )
        return a.dtype
    name, dtype = ("out", out.dtype) if out and not out_dtype else ("out_dtype", out_dtype)
    if dtype is not None and dtype not in DTYPE_NAMES:
        raise InputError(f"{name} is {dtype}, but must be float32, float16 or bfloat16")
    return dtype or torch.float32


def _work(problem: GemmProblem, defines: Defines) -> int:
    rows, cols = (int(defines.get(side, 32)) for side in ("BLOCK_M", "BLOCK_N"))
    return round_up(problem.m, rows) * round_up(problem.n, cols) * round_up(problem.k or 1, 32)


def _distinct_bytes(c: torch.Tensor | None) -> int:
    """A bias counts once, however many rows it is broadcast to."""
    if c is None:
        return 0
    sizes = (size for size, stride in zip(c.shape, c.stride(), strict=True) if stride)
    return math.prod(sizes) * c.element_size()


def _is_same_view(c: torch.Tensor, out: torch.Tensor) -> bool:
    steps = zip(out.shape, c.stride(), out.stride(), strict=True)
    return c.data_ptr() == out.data_ptr() and all(size == 1 or i == j for size, i, j in steps)
