"""rows/softmax."""

from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.layout import Layout, LayoutKey, layout_key
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, Overrides, Tuning
from llmspeed_lab.families.rows.call import (
    RowProblem,
    as_rows,
    launch,
    result_fields,
    rows_fields,
)
from llmspeed_lab.families.rows.grid import (
    ROW_GRID,
    ROWS,
    SLICE_TUNABLES,
    Grid,
    GridPlan,
    SliceStage,
    tune_slices,
)
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import Target

_KERNELS = {1: "softmax_in_registers", 2: "softmax_online", 3: "softmax_three_passes"}


@dataclass(frozen=True, eq=False, repr=False)
class SoftmaxStage(SliceStage):
    family = "softmax"
    params = Struct("SoftmaxParams", grid=ROW_GRID, x=ROWS, out=ROWS)

    def __call__(self, x: torch.Tensor, **tunables: Any) -> torch.Tensor:
        plan = _plan(self, layout_key("x", x), self.check_tunables(tunables))
        out = x.new_empty(x.shape)
        if out.numel():
            x, (grid, workspace) = as_rows(x), plan.fields(x)
            params = self.params.pack(*grid, *rows_fields(x), *result_fields(out))
            launch(plan, params, (x, out), (workspace,))
        return out

    def grid(self, problem: RowProblem, target: Target, tuning: Tuning) -> Grid:
        if tuning["passes"] > 1:
            return Grid(problem.rows, problem.cols, tuning["warps"])
        return super().grid(problem, target, tuning)

    def launched_functions(self, tuning: Tuning) -> list[str]:
        return [_KERNELS[tuning["passes"]]]


@cached_plan
def _plan(stage: SoftmaxStage, x_key: LayoutKey, overrides: Overrides) -> GridPlan:
    x = Layout(*x_key)
    return stage.plan(stage.problem_of("x", x), x.device, overrides)


SOFTMAX = SoftmaxStage(
    "rows/softmax",
    4,
    "three passes over a row become one",
    ON_CUDA_CORES,
    tunables={"passes": tuple(_KERNELS), **SLICE_TUNABLES},
    tuning_rule=lambda problem, target: {"passes": 1, **tune_slices(problem, target)},
)
