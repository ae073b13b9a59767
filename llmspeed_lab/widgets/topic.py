"""What a panel is about: a stage or a reader's callable, and what to show beside it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import torch

from llmspeed_lab.bench.contest import usable_gpu
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.core.views import Knobs
from llmspeed_lab.dtypes import ALL_DTYPE_NAMES, ALL_DTYPES, DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.op import Op, OpCase
from llmspeed_lab.measure.op_family import family_of_op, with_timed_sizes
from llmspeed_lab.progress import progress
from llmspeed_lab.widgets.panel import Control
from llmspeed_lab.widgets.recognition import recognise_family

StageLike = str | Stage[Any]
FamilyLike = str | Family | Op
Measurable = StageLike | Callable[..., Any]

_NAMELESS = "your function"


@dataclass(frozen=True)
class Topic:
    contender: Contender
    family: Family
    baseline: Contender | None  # the stage before it, unless the reader chose another
    dtypes: tuple[str, ...]
    dtype: str  # where the control starts

    @property
    def label(self) -> str:
        """A stage's name says what it computes. Of a callable, this says what it is taken for."""
        label = self.contender.label
        return label if self.contender.stage else f"{label} (as {self.family.op})"

    @property
    def is_readers_op(self) -> bool:
        return isinstance(self.family.headline, OpCase)

    @property
    def dtype_control(self) -> Control:
        return Control("dtype", self.dtypes, self.dtype)

    @property
    def dtype_for_speed(self) -> str:
        """The usual one, unless there is a GPU that runs only another."""
        gpu, candidates = usable_gpu(), (self.dtype, *self.dtypes)
        able = (n for n in candidates if gpu and self.contender.takes(self.family.case(n), gpu))
        return next(able, self.dtype)

    @property
    def size_control(self) -> Control:
        sizes = self.family.sizes
        return Control(sizes.name, sizes.values, sizes.values[-1], slider=True)

    def field(self, dtype: str) -> list[Contender]:
        """The baseline, if it takes this dtype, and then the topic."""
        baseline = self.baseline
        if baseline and (not baseline.stage or _is_emulated_in(baseline.stage, dtype)):
            return list(dict.fromkeys([baseline, self.contender]))
        return [self.contender]

    def ladder(self, dtype: str) -> list[Contender]:
        """The same, after the stages that come before those."""
        field = self.field(dtype)
        shown = [each.stage for each in field]
        before = takewhile(lambda stage: stage not in shown, self.family.stages)
        return [*map(Contender.of, before), *field]

    def beside_reference(self) -> "Topic":
        """A reader's op has no stage to stand beside, but it has the unfused code."""
        if self.baseline or not isinstance(case := self.family.headline, OpCase):
            return self
        return replace(self, baseline=Contender(EAGER, case.trials.op.reference, is_baseline=True))

    def for_timing(self) -> "Topic":
        if not (self.is_readers_op and usable_gpu()):
            return self
        with progress("Choosing sizes ..."):
            return replace(self, family=with_timed_sizes(self.family))


def topic_of(
    fn: Measurable,
    family: FamilyLike | None,
    dtype: str | torch.dtype | None,
    baseline: Measurable | None,
) -> Topic:
    contender = _contender_for("fn", fn)
    before = None if baseline is None else _beside(contender, _contender_for("baseline", baseline))
    asked = ALL_DTYPE_NAMES.get(dtype, dtype) if isinstance(dtype, torch.dtype) else dtype
    if isinstance(family, Op):
        return _topic_of_op(family, contender, before, asked)

    stage = contender.stage
    like = stage or _stage_like(fn)
    chosen = _family_for(contender, like, family, asked)
    if stage and not before and (earlier := _stage_before(stage, chosen)):
        before = Contender.of(earlier)
    if before and before.stage and before.stage.family != chosen.name:
        raise InputError(f"baseline is {before.name}, but must be a {chosen.name} stage")

    takers = (like,) if like else chosen.stages
    dtypes = tuple(n for n in ALL_DTYPES if any(_is_emulated_in(each, n) for each in takers))
    dtypes = dtypes or tuple(dict.fromkeys([*DTYPES, chosen.headline.dtype]))
    name = _one_of(dtypes, asked or chosen.usual_dtype(ALL_DTYPES[each] for each in dtypes))
    if dtype and not like:  # a reader's kernel may be written for that dtype alone
        dtypes = (name,)
    return Topic(contender, chosen, before, dtypes, name)


def _topic_of_op(op: Op, contender: Contender, baseline: Contender | None, dtype: object) -> Topic:
    """Even a stage is just a callable here: its records and rules are for its own family."""

    def plain(each: Contender) -> Contender:
        return Contender(each.label, functools.partial(each.tuned)) if each.stage else each

    takers = [each.stage for each in (contender, baseline) if each and each.stage]
    usual = tuple(n for n in DTYPES if all(_is_emulated_in(each, n) for each in takers))
    dtypes = (_one_of(tuple(ALL_DTYPES), dtype),) if dtype else usual or tuple(DTYPES)
    with progress(f"Trying {op.name} ..."):
        family = family_of_op(op, dtypes[0], _usual_device())
    return Topic(plain(contender), family, baseline and plain(baseline), dtypes, dtypes[0])


def _one_of(dtypes: tuple[str, ...], dtype: object) -> str:
    if not isinstance(dtype, str) or dtype not in dtypes:
        raise InputError(f"dtype is {dtype!r}, but must be one of {', '.join(dtypes)}")
    return dtype


def _beside(contender: Contender, baseline: Contender) -> Contender:
    if baseline.stage:
        return baseline
    name = "the baseline" if baseline.name in (contender.name, _NAMELESS) else baseline.name
    return replace(baseline, name=name, is_baseline=True)


def _usual_device() -> torch.device:
    gpu = usable_gpu()
    return gpu.device if gpu else torch.device("cpu")


def as_stage(stage: StageLike) -> Stage[Any]:
    return stage if isinstance(stage, Stage) else registry.stage(stage)


def device_for(contender: Contender, case: Case) -> torch.device:
    """The GPU if it can run this, else the CPU."""
    gpu = usable_gpu()
    return gpu.device if gpu and contender.takes(case, gpu) else torch.device("cpu")


def knob_controls(knobs: Knobs, case: Case) -> dict[str, Control]:
    return {name: Control(name, options, getattr(case, name)) for name, options in knobs.items()}


def describe_device(device: torch.device) -> str:
    return f"the {torch.cuda.get_device_name(device)}" if device.type == "cuda" else "the CPU"


def _stage_like(fn: Measurable) -> Stage[Any] | None:
    ops = (pair for family in registry.families() for pair in family.ops_like.items())
    return next((stage for op, stage in ops if op is fn), None)


def _family_for(
    contender: Contender, like: Stage[Any] | None, named: str | Family | None, dtype: object
) -> Family:
    if named is None and like:
        return registry.family(like.family)
    if named is None:
        return recognise_family(contender, dtype, _usual_device())
    name, stage = named.name if isinstance(named, Family) else named, contender.stage
    if stage and name != stage.family:
        raise InputError(f"family is {name!r}, but {stage.name} is a {stage.family} stage")
    return named if isinstance(named, Family) else registry.family(named)


def _stage_before(later: Stage[Any], family: Family) -> Stage[Any] | None:
    """What it sets out to improve on. For a reader's copy, that is the original."""
    if later.edit:
        return later.original
    return dict(zip(family.stages[1:], family.stages, strict=False)).get(later)


def _is_emulated_in(stage: Stage[Any], dtype: str) -> bool:
    """Panels trace what they show, and under LLMSPEED_LAB_ARCH=75 the emulator lacks BF16 too."""
    return stage.runs_on(target_for(torch.device("cpu")), ALL_DTYPES[dtype])


def _contender_for(argument: str, fn: Measurable) -> Contender:
    if isinstance(fn, str | Stage):
        return Contender.of(as_stage(fn))
    if not callable(fn):
        raise InputError(
            f"{argument} is a {type(fn).__name__}, but must be a stage, its name or a callable"
        )
    inner = fn.func if isinstance(fn, functools.partial) else fn
    if isinstance(fn, functools.partial) and isinstance(inner, Stage) and not fn.args:
        return Contender.of(inner, fn.keywords)  # a stage with its tunables set
    name = getattr(inner, "__name__", type(inner).__name__)
    if hasattr(inner, "_torchdynamo_orig_callable"):
        name = f"compiled {name}"
    name = name.lstrip("_") or "<lambda>"  # a legend leaves out what starts with an underscore
    return Contender(_NAMELESS if name == "<lambda>" else name, fn)
