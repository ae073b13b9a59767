"""rows/rms_norm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.core.layout import Layout, LayoutKey, check_one_device, check_shape, layout_key
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.rows.call import (
    RowProblem,
    as_rows,
    check_alike,
    launch,
    result_fields,
    rows_fields,
)
from llmspeed_lab.families.rows.grid import (
    ROW_GRID,
    ROWS,
    SLICE_TUNABLES,
    GridPlan,
    SliceStage,
    slices,
    tune_slices,
)
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import FLOAT, Struct
from llmspeed_lab.jit.target import Target

EPS = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class NormStage(SliceStage):
    family = "rms_norm"
    params = Struct(
        "NormParams",
        grid=ROW_GRID,
        x=ROWS,
        residual=ROWS,
        weight=ROWS,
        out=ROWS,
        sum=ROWS,
        eps=FLOAT,
    )

    def __call__(
        self,
        x: torch.Tensor,
        weight: torch.Tensor,
        eps: float = EPS,
        *,
        residual: torch.Tensor | None = None,
        **tunables: Any,
    ) -> Any:
        plan = _plan(
            self,
            layout_key("x", x),
            layout_key("weight", weight),
            None if residual is None else layout_key("residual", residual),
            self.check_tunables(tunables),
        )
        eps = checked_eps(eps)
        out = x.new_empty(x.shape)
        total = out if residual is None else x.new_empty(x.shape)
        if out.numel():
            x, (grid, workspace) = as_rows(x), plan.fields(x)
            weight = weight.contiguous()
            addend = x if residual is None else as_rows(residual)
            params = self.params.pack(
                *grid,
                *rows_fields(x),
                *rows_fields(addend),
                *(weight.data_ptr(), 0),
                *result_fields(out),
                *result_fields(total),
                eps,
            )
            moved = (x, out, weight) if residual is None else (x, out, weight, addend, total)
            launch(plan, params, moved, (workspace,))
        return out if residual is None else (out, total)

    def problem_defines(self, problem: RowProblem) -> Defines:
        return {
            **super().problem_defines(problem),
            "WEIGHT": DTYPE_NAMES[problem.weight_dtype or problem.dtype],
            "RESIDUAL": int(problem.residual),
        }

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[RowProblem]:
        for problem in super().sample_problems(dtype, every_layout=every_layout):
            yield from (problem._replace(residual=True), problem)
            if every_layout:
                yield problem._replace(residual=True, weight_dtype=torch.float32)

    def launched_functions(self, tuning: Tuning) -> list[str]:
        return ["rms_norm"]


def checked_eps(eps: Any) -> float:
    if (checked := as_factor("eps", eps)) < 0:
        raise InputError(f"eps is {checked}, but must not be negative")
    return checked


@cached_plan
def _plan(
    stage: NormStage,
    x_key: LayoutKey,
    weight_key: LayoutKey,
    residual_key: LayoutKey | None,
    overrides: Overrides,
) -> GridPlan:
    x, weight = Layout(*x_key), Layout(*weight_key)
    residual = Layout(*residual_key) if residual_key else None
    problem = stage.problem_of("x", x)
    check_shape("weight", weight, (problem.cols,))
    if weight.dtype not in (x.dtype, torch.float32):
        raise InputError(f"weight is {weight.dtype}, but must be {x.dtype}, like x, or float32")
    if residual:
        check_alike("residual", residual, "x", x)
    check_one_device(x=x, weight=weight, residual=residual)
    misaligned = not all(each.has_vector_rows() for each in (x, weight, residual) if each)
    problem = problem._replace(
        residual=residual is not None, weight_dtype=weight.dtype, misaligned=misaligned
    )
    return stage.plan(problem, x.device, overrides)


def _tune(problem: RowProblem, target: Target) -> Tuning:
    tuning = tune_slices(problem, target, 4 if problem.residual else 8)
    is_ragged_bf16 = problem.dtype == torch.bfloat16 and not problem.whole_vectors
    is_tight = is_ragged_bf16 or not 80 <= target.arch <= 90  # for registers
    spills = problem.residual and tuning["vectors"] == 4 and is_tight
    return slices(problem, 2, 32) if spills else tuning


RMS_NORM = NormStage(
    "rows/rms_norm",
    5,
    "kernel fusion: bytes that are never written",
    ON_CUDA_CORES,
    tunables=SLICE_TUNABLES,
    tuning_rule=_tune,
)
