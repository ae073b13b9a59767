"""A contender is what a benchmark or a panel measures: a stage, tuned or not, or any callable."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.core.stage import Overrides, Stage
from llmspeed_lab.dtypes import ALL_DTYPES
from llmspeed_lab.jit.target import Target
from llmspeed_lab.measure.memory import peak_memory
from llmspeed_lab.measure.triton_launches import with_triton


@dataclass(frozen=True)
class Contender:
    name: str
    fn: Callable[..., Any]
    overrides: Overrides = ()
    is_baseline: bool = False  # a callable that stands beside the one in question

    @classmethod
    def of(cls, stage: Stage[Any], tunables: Mapping[str, int] | None = None) -> "Contender":
        return cls(stage.name, stage, tuple(sorted(stage.check_tunables(tunables or {}))))

    @property
    def stage(self) -> Stage[Any] | None:
        return self.fn if isinstance(self.fn, Stage) else None

    @property
    def label(self) -> str:
        return " ".join([self.name, *(f"{name}={value}" for name, value in self.overrides)])

    @property
    def source_digest(self) -> str:
        return self.stage.source_digest if self.stage else ""

    def takes(self, case: Case, target: Target) -> bool:
        return self.stage is None or self.stage.runs_on(target, ALL_DTYPES[case.dtype])

    def bound_to(self, case: Case) -> Callable[..., torch.Tensor]:
        return case.bind(self.tuned)

    def unjoined(self, case: Case) -> Callable[..., Any]:
        """Without any copy that only serves to make one tensor of several results."""
        return case.bind_unjoined(self.tuned)

    def peak_bytes(self, case: Case, inputs: Inputs) -> int:
        return peak_memory(self.unjoined(case), *inputs)

    def allocation(self, case: Case, target: Target) -> int | None:
        """The bytes that a stage would allocate, without running it."""
        if self.stage is None:
            return None
        workspace = self.stage.workspace_bytes(case.problem, target, self.overrides)
        return case.output_bytes + case.kept_bytes + workspace

    @property
    def tuned(self) -> Callable[..., Any]:
        if self.stage is None:
            return with_triton(self.fn)
        return functools.partial(self.fn, **dict(self.overrides)) if self.overrides else self.fn
