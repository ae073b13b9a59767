"""What a panel is about: a stage or a reader's callable, and what to show beside it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.bench.contest import usable_gpu
from llmspeed_lab.bench.results import CASE_TYPES
from llmspeed_lab.bench.suites import EIGHT_BIT_FAMILIES
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES, ALL_DTYPES, DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.gemm.ops import tensor_core_gemm
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.widgets.panel import Control
from llmspeed_lab.widgets.recognition import recognise_family

StageLike = str | Stage[Any]
Measurable = StageLike | Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Topic:
    contender: Contender
    family: str
    baseline: Contender | None  # the stage before it, unless the reader chose another
    dtypes: tuple[str, ...]
    dtype: str  # where the control starts

    @property
    def label(self) -> str:
        """A stage's name says what it computes. Of a callable, this says what it is taken for."""
        label = self.contender.label
        return label if self.contender.stage else f"{label} (as {CASE_TYPES[self.family].op})"

    @property
    def dtype_control(self) -> Control:
        return Control("dtype", self.dtypes, self.dtype)

    @property
    def is_bound_by_bandwidth(self) -> bool:
        return CASE_TYPES[self.family].bound_by_bandwidth

    def field(self, dtype: str) -> list[Contender]:
        """The baseline, if it takes this dtype, and then the topic."""
        baseline = self.baseline
        if baseline and baseline.stage and _is_emulated_in(baseline.stage, dtype):
            return list(dict.fromkeys([baseline, self.contender]))
        return [self.contender]


def topic_of(
    fn: Measurable, family: str | None, dtype: str | torch.dtype | None, baseline: StageLike | None
) -> Topic:
    contender = _contender_for(fn)
    stage = contender.stage
    asked = ALL_DTYPE_NAMES.get(dtype, dtype) if isinstance(dtype, torch.dtype) else dtype
    if stage and family not in (None, stage.family):
        raise InputError(f"family is {family!r}, but {stage.name} is a {stage.family} stage")
    like = stage or (registry.stage("gemm/mma") if fn is tensor_core_gemm else None)
    if like:
        family = family or like.family
    elif family is None:
        gpu = usable_gpu()
        family = recognise_family(contender, asked, gpu.device if gpu else torch.device("cpu"))
    if family not in CASE_TYPES:
        *others, last = map(repr, CASE_TYPES)
        raise InputError(f"family is {family!r}, but must be {', '.join(others)} or {last}")

    before = as_stage(baseline) if baseline else stage and registry.stage_before(stage)
    if before and before.family != family:
        raise InputError(f"baseline is {before.name}, but must be a {family} stage")

    ladder = registry.ladder_of(family)
    takes = like or (ladder[0] if len(ladder) == 1 else None)
    dtypes = (
        tuple(name for name in ALL_DTYPES if _is_emulated_in(takes, name)) if takes else (*DTYPES,)
    )
    usual = "fp32" if family == "gemm" and "fp32" in dtypes else "fp16"
    usual = EIGHT_BIT_FAMILIES.get(family, usual)
    name = asked or usual
    if not isinstance(name, str) or name not in dtypes:
        raise InputError(f"dtype is {dtype!r}, but must be one of {', '.join(dtypes)}")
    if dtype and not like:  # a reader's kernel may be written for that dtype alone
        dtypes = (name,)
    return Topic(contender, family, Contender.of(before) if before else None, dtypes, name)


def as_stage(stage: StageLike) -> Stage[Any]:
    return stage if isinstance(stage, Stage) else registry.stage(stage)


def device_for(contender: Contender, case: Case) -> torch.device:
    """The GPU if it can run this, else the CPU."""
    gpu = usable_gpu()
    return gpu.device if gpu and contender.takes(case, gpu) else torch.device("cpu")


def size_label(case: Case) -> str:
    """What `case.resized` changes."""
    if isinstance(case, AttentionCase):
        return "sequence length"
    return "M = N = K" + (", with M in 8 groups" if case.family == "grouped" else "")


def describe_device(device: torch.device) -> str:
    return f"the {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "the CPU"


def _is_emulated_in(stage: Stage[Any], dtype: str) -> bool:
    """Panels trace what they show, and under LLMSPEED_LAB_ARCH=75 the emulator lacks BF16 too."""
    return stage.runs_on(target_for(torch.device("cpu")), ALL_DTYPES[dtype])


def _contender_for(fn: Measurable) -> Contender:
    if isinstance(fn, str | Stage):
        return Contender.of(as_stage(fn))
    if not callable(fn):
        raise InputError(
            f"fn is a {type(fn).__name__}, but must be a stage, its name or a callable"
        )
    inner = fn.func if isinstance(fn, functools.partial) else fn
    if isinstance(fn, functools.partial) and isinstance(inner, Stage) and not fn.args:
        return Contender.of(inner, fn.keywords)  # a stage with its tunables set
    name = getattr(inner, "__name__", type(inner).__name__)
    name = name.lstrip("_") or "<lambda>"  # a legend leaves out what starts with an underscore
    return Contender("your function" if name == "<lambda>" else name, fn)
