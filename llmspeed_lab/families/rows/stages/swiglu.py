"""rows/swiglu."""

from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.layout import MAX_SIZE, Layout, LayoutKey, check_one_device, layout_key
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, Overrides, Tuning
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
    Grid,
    GridPlan,
    SliceStage,
    parts_of,
    slices,
    vectors_in,
)
from llmspeed_lab.families.rows.stages.rms_norm import RMS_NORM
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class SwigluStage(SliceStage):
    family = "swiglu"
    params = Struct("SwigluParams", grid=ROW_GRID, gate=ROWS, up=ROWS, out=ROWS)

    def __call__(self, gate: torch.Tensor, up: torch.Tensor, **tunables: Any) -> torch.Tensor:
        keys = layout_key("gate", gate), layout_key("up", up)
        plan = _plan(self, *keys, self.check_tunables(tunables))
        out = gate.new_empty(gate.shape)
        if out.numel():
            gate, up, (grid, _) = as_rows(gate), as_rows(up), plan.fields(gate)
            fields = (*rows_fields(gate), *rows_fields(up), *result_fields(out))
            launch(plan, self.params.pack(*grid, *fields), (gate, up, out))
        return out

    @property
    def notebook(self) -> str:
        """The lesson on fusion has both."""
        return RMS_NORM.notebook

    def grid(self, problem: RowProblem, target: Target, tuning: Tuning) -> Grid:
        return Grid(problem.rows, problem.cols, tuning["warps"], parts_of(problem, tuning))


@cached_plan
def _plan(
    stage: SwigluStage, gate_key: LayoutKey, up_key: LayoutKey, overrides: Overrides
) -> GridPlan:
    gate, up = Layout(*gate_key), Layout(*up_key)
    problem = stage.problem_of("gate", gate, most_cols=MAX_SIZE)
    check_alike("up", up, "gate", gate)
    check_one_device(gate=gate, up=up)
    problem = problem._replace(misaligned=problem.misaligned or not up.has_vector_rows())
    return stage.plan(problem, gate.device, overrides)


def _tune(problem: RowProblem, target: Target) -> Tuning:
    """A GPU starts about one block a nanosecond, so many short rows have to share blocks."""
    if vectors_in(problem) <= 128 and problem.rows > 16 * target.multiprocessors:
        return slices(problem, 4, 1)
    return slices(problem, 1, 4 if vectors_in(problem) % 128 == 0 else 8)


SWIGLU = SwigluStage(
    "rows/swiglu",
    5,
    "two elementwise ops in one kernel",
    ON_CUDA_CORES,
    tunables=SLICE_TUNABLES | {"vectors": (1, 2, 4)},
    tuning_rule=_tune,
)
