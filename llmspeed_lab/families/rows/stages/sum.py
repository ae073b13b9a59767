"""rows/sum."""

from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.layout import Layout, LayoutKey, layout_key
from llmspeed_lab.core.params import MATRIX
from llmspeed_lab.core.plan import Plan, cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, Overrides, Tuning
from llmspeed_lab.families.rows.call import RowStage, as_rows, launch
from llmspeed_lab.jit.structs import INT, POINTER, Struct
from llmspeed_lab.jit.target import target_for

SUM_METHODS = ("atomics", "tree", "shuffles")


@dataclass(frozen=True, eq=False, repr=False)
class SumStage(RowStage):
    family = "sum"
    params = Struct("SumParams", x=MATRIX, sums=POINTER, rows=INT, cols=INT)

    def __call__(self, x: torch.Tensor, **tunables: Any) -> torch.Tensor:
        """The float32 sums over the last dimension."""
        plan = _plan(self, layout_key("x", x), self.check_tunables(tunables))
        if not x.numel():
            return x.new_zeros(x.shape[:-1], dtype=torch.float32)
        sums, x = x.new_empty(x.shape[:-1], dtype=torch.float32), as_rows(x)
        params = self.params.pack(x.data_ptr(), *x.stride(), sums.data_ptr(), *x.shape)
        launch(plan, params, (x, sums))
        return sums

    def launched_functions(self, tuning: Tuning) -> list[str]:
        return [f"sum_by_{SUM_METHODS[tuning['method']]}"]


@cached_plan
def _plan(stage: SumStage, x_key: LayoutKey, overrides: Overrides) -> Plan:
    x = Layout(*x_key)
    problem, target = stage.problem_of("x", x), target_for(x.device)
    return Plan(stage.kernel(problem, target, overrides), problem.emulated_work(target))


SUM = SumStage(
    "rows/sum",
    3,
    "a reduction: atomics, a tree, warp shuffles",
    ON_CUDA_CORES,
    tunables={"method": range(len(SUM_METHODS))},
    tuning_rule=lambda problem, target: {"method": SUM_METHODS.index("shuffles")},
)
