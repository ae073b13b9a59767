"""rows/add."""

from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.layout import VECTOR_BYTES, Layout, LayoutKey, check_one_device, layout_key
from llmspeed_lab.core.plan import Plan, cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, Overrides, Tuning
from llmspeed_lab.families.rows.call import RowProblem, RowStage, check_alike, launch
from llmspeed_lab.jit.structs import INT64, POINTER, Struct
from llmspeed_lab.jit.target import target_for


@dataclass(frozen=True, eq=False, repr=False)
class AddStage(RowStage):
    family = "add"
    params = Struct("AddParams", a=POINTER, b=POINTER, out=POINTER, count=INT64)

    def __call__(self, a: torch.Tensor, b: torch.Tensor, **tunables: Any) -> torch.Tensor:
        plan = _plan(self, layout_key("a", a), layout_key("b", b), self.check_tunables(tunables))
        out = a.new_empty(a.shape)
        if out.numel():
            a, b = _flat(a), _flat(b)
            params = self.params.pack(a.data_ptr(), b.data_ptr(), out.data_ptr(), out.numel())
            launch(plan, params, (a, b, out))
        return out

    def launched_functions(self, tuning: Tuning) -> list[str]:
        return ["add_vectors" if tuning["vectorized"] else "add_elements"]


def _flat(x: torch.Tensor) -> torch.Tensor:
    """The first kernel knows no strides, so any other layout is copied."""
    if x.is_contiguous() and x.data_ptr() % VECTOR_BYTES == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)


@cached_plan
def _plan(stage: AddStage, a_key: LayoutKey, b_key: LayoutKey, overrides: Overrides) -> Plan:
    a, b = Layout(*a_key), Layout(*b_key)
    stage.check_dtype("a", a.dtype)
    check_alike("b", b, "a", a)
    check_one_device(a=a, b=b)
    problem, target = RowProblem(1, a.shape.numel(), a.dtype), target_for(a.device)
    return Plan(stage.kernel(problem, target, overrides), problem.emulated_work(target))


ADD = AddStage(
    "rows/add",
    2,
    "one thread, one element",
    ON_CUDA_CORES,
    tunables={"vectorized": (0, 1)},
    tuning_rule=lambda problem, target: {"vectorized": 1},
)
