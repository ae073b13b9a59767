"""What both products with quantised weights share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch

from llmspeed_lab.core.layout import Layout, check_one_device, layout_key
from llmspeed_lab.core.observers import Launch, Work, announce, observers
from llmspeed_lab.core.plan import Plan, cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides, Tuning
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights.storage import TYPES, QuantizedWeight
from llmspeed_lab.jit.target import target_for

MAX_COLS = 65536
MOST_TOKENS = 32768  # of one launch, whose grid has them in its second dimension


class LinearProblem(NamedTuple):
    m: int
    n: int
    k: int
    dtype: torch.dtype
    type: str
    out_dtype: torch.dtype | None = None  # if it is not `dtype`
    epilogue: str = "PLAIN"


@dataclass(frozen=True, slots=True)
class LinearPlan(Plan):
    tuning: Tuning
    workspace_bytes: int


@dataclass(frozen=True)
class _LinearLaunch(Launch):
    problem: LinearProblem
    least_bytes: int

    def work(self) -> Work:
        return Work(2 * self.problem.m * self.problem.n * self.problem.k, self.least_bytes)


@dataclass(frozen=True, eq=False, repr=False)
class LinearStage(CudaStage[LinearProblem]):
    family = "quantized"
    tensor_cores: ClassVar[bool] = False

    def __call__(self, x: torch.Tensor, w: QuantizedWeight, **tunables: Any) -> torch.Tensor:
        overrides = self.check_tunables(tunables)
        rows, out = operands(x, w)
        self.check_runs_on(target_for(x.device), "x", x.dtype)
        self.multiply(rows, w, out, None, overrides)
        return out.view(*x.shape[:-1], len(w))

    def multiply(
        self,
        x: torch.Tensor,
        w: QuantizedWeight,
        out: torch.Tensor,
        bias: torch.Tensor | None,
        overrides: Overrides = (),
    ) -> None:
        """On checked operands. The rows of `out` need not follow one another."""
        if not (x.numel() and out.numel()):
            out.zero_()
        elif len(x) > MOST_TOKENS:
            for part, own in zip(x.split(MOST_TOKENS), out.split(MOST_TOKENS), strict=True):
                self.multiply(part, w, own, bias, overrides)
        else:
            problem = LinearProblem(len(x), len(w), x.shape[1], x.dtype, w.type, out.dtype)
            plan = plan_linear(self, problem, x.device, overrides)
            plan.check_work()
            if observers.get():
                moved = x.nbytes + w.nbytes + out.nbytes
                announce(_LinearLaunch(x.device, self.tensor_cores, problem, moved))
            self._launch(plan, x, w, out, bias)

    @abstractmethod
    def _launch(
        self,
        plan: LinearPlan,
        x: torch.Tensor,
        w: QuantizedWeight,
        out: torch.Tensor,
        bias: torch.Tensor | None,
    ) -> None: ...

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[LinearProblem]:
        for kind in ("Q4_K", *TYPES) if every_layout else ("Q4_K",):
            for m in (16, 64, 8, 128) if self.tensor_cores else (1, 4):
                yield LinearProblem(m, 28672, 4096, dtype, kind)
                yield LinearProblem(m, 4096, 14336, dtype, kind)


@cached_plan
def plan_linear(
    stage: LinearStage, problem: LinearProblem, device: torch.device, overrides: Overrides
) -> LinearPlan:
    target = target_for(device)
    work = max(problem.m, 8) * problem.n * problem.k if target.emulated else 0
    choices = problem, target, overrides
    return LinearPlan(
        stage.kernel(*choices), work, stage.tuning(*choices), stage.workspace_bytes(*choices)
    )


def check_weight(w: Any) -> None:
    if not isinstance(w, QuantizedWeight):
        raise InputError(f"w is a {type(w).__name__}, but must be a QuantizedWeight")


def operands(x: torch.Tensor, w: QuantizedWeight) -> tuple[torch.Tensor, torch.Tensor]:
    """x as a contiguous, aligned matrix, and room for the result."""
    layout = Layout(*layout_key("x", x))
    check_weight(w)
    if layout.dtype not in (torch.float16, torch.bfloat16):
        raise InputError(f"x is {layout.dtype}, but must be torch.float16 or torch.bfloat16")
    n, k = w.shape
    if layout.shape[-1:] != (k,):
        raise InputError(
            f"x has shape {list(x.shape)}, but must end in {k}, like w {list(w.shape)}"
        )
    if k > MAX_COLS:
        raise InputError(f"w has rows of {k:,}, but a product takes them up to {MAX_COLS:,}")
    check_one_device(x=layout, w=layout._replace(device=w.device))
    if layout.misalignment or not x.is_contiguous():
        x = x.clone(memory_format=torch.contiguous_format)
    rows = x.view(layout.shape[:-1].numel(), k)
    return rows, rows.new_empty(len(rows), n)
