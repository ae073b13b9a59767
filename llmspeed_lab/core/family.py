"""A family is one op, with the stages that compute it and all that it takes to judge them."""

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.case import Case, WholeCallCase
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.core.suites import Command, Samples, Suite, Variants
from llmspeed_lab.core.views import (
    Breakdown,
    Checks,
    Climb,
    Growth,
    Recognition,
    Sizes,
    Speed,
    Steps,
)
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES

# It takes the GPU and returns named numbers, whose unit ends its own name or theirs.
Experiment = Callable[[torch.device], dict[str, float]]

_PALETTE = ("#4477AA", "#228833", "#CCBB44", "#AA3377", "#66CCEE", "#EE6677")  # Paul Tol's


class Unit(enum.StrEnum):
    TFLOPS = "TFLOP/s"
    TB_PER_S = "TB/s"  # for an op that is bound by bandwidth
    TOKENS_PER_S = "tokens/s"

    def rate(self, case: Case, ms: float) -> float:
        if self is Unit.TOKENS_PER_S:
            assert isinstance(case, WholeCallCase)
            return case.tokens / ms * 1e3
        return (case.flops if self is Unit.TFLOPS else case.least_bytes) / ms / 1e9


class QuickCall(NamedTuple):
    """What `llmspeed-lab doctor` tries."""

    name: str
    op: Callable[..., torch.Tensor]
    case: Case


@dataclass(frozen=True, eq=False, repr=False)
class Family:
    """The first three fields are enough for the panels, which also take an unregistered family."""

    name: str
    op: str  # what it computes, such as "a @ b"
    headline: Case  # by which its stages are compared. Its class has the reference, FLOPs and bytes
    stages: tuple[Stage[Any], ...] = ()  # each improves on the one before
    unit: Unit = Unit.TFLOPS
    sizes: Sizes = field(default_factory=Sizes)
    preferred_dtype: str | None = None  # over the headline's, for the stages that take it
    colors: Mapping[str, str] = field(default_factory=dict)  # by stage

    # The benchmarks.
    peers: tuple[str, ...] = (EAGER,)  # those of `Case.peers` that the docs' tables show
    suites: Mapping[str, Suite] = field(default_factory=dict)  # each is a table in the docs
    variants: Mapping[str, Variants] = field(default_factory=dict)  # by stage
    experiments: tuple[Experiment, ...] = ()
    command: Command = field(default_factory=Command)

    # The panels.
    checks: Checks = field(default_factory=Checks)
    memory: Growth | Breakdown = field(default_factory=Growth)
    speed: Speed = field(default_factory=Speed)
    climb: Climb = field(default_factory=Climb)
    steps: Steps | None = None
    recognition: Recognition | None = None
    # Public ops that take only some dtypes, each with a stage that takes the same.
    ops_like: Mapping[Callable[..., Any], Stage[Any]] = field(default_factory=dict)

    # The checks of the stages.
    parts: tuple[Stage[Any], ...] = ()  # kernels that its ops launch besides the stages
    samples: Samples = field(default_factory=Samples)
    quick_call: QuickCall | None = None
    # By stage, why Nsight Compute's counts differ from the tracer's.
    tracer_notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.unit is Unit.TFLOPS and not self.headline.flops:
            raise ValueError(f"the cases of {self.name!r} count no FLOPs, so its unit must be TB/s")
        own = {stage.name for stage in self.stages if stage.family == self.name}
        racing = [name for suite in self.suites.values() for name in suite.stages]
        named = {stage.name for stage in self.stages}
        named |= {*racing, *self.colors, *self.variants, *self.tracer_notes}
        if strangers := named - own:
            raise ValueError(f"{', '.join(sorted(strangers))}: not of the family {self.name!r}")

    def __repr__(self) -> str:
        return f"<Family {self.name}: {self.op}>"

    def case(self, dtype: str | None = None, size: int | None = None, **fields: Any) -> Case:
        """The headline case, with these changes."""
        headline: Any = self.headline
        case: Case = replace(headline, dtype=dtype or headline.dtype, **fields)
        return case.resized(size) if size else case

    def sample(self, kind: str) -> Case:
        """A case for the checks that every stage gets: `kind` is a field of `Samples`."""
        return getattr(self.samples, kind) or self.headline.sample(*Samples.DEFAULTS[kind])

    def usual_dtype(self, dtypes: Iterable[torch.dtype]) -> str:
        """Of these, the one in which the manual gives a speed, and at which a panel starts."""
        names = [ALL_DTYPE_NAMES[dtype] for dtype in dtypes]
        return next(n for n in (self.preferred_dtype, self.headline.dtype, *names) if n in names)

    def color_of(self, stage: Stage[Any]) -> str:
        return self.colors.get(stage.name, _PALETTE[self.stages.index(stage) % len(_PALETTE)])

    def panel_cases(self, dtype: str) -> Sequence[Case]:
        """One for each position of the speed panel's other controls, if this dtype is recorded."""
        if self.speed.recorded_dtypes and dtype not in self.speed.recorded_dtypes:
            return []
        settings = self.speed.settings()
        return [self.case(dtype, size, **each) for each in settings for size in self.sizes.values]
