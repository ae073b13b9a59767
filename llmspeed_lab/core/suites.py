"""The cases on which a family is benchmarked and checked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.stage import Tuning


class Suite(NamedTuple):
    cases: Sequence[Case]
    stages: Sequence[str] = ()  # those that race on it; by default all


class Variants(NamedTuple):
    """What a stage's tuning panel compares."""

    case: Case
    tunings: Sequence[Tuning]
    names: Sequence[str] = ()  # of the tunings, where their numbers say too little
    speed_only: bool = False  # some use TMA or wgmma, whose wavefronts a trace does not count

    @classmethod
    def one_change_each(cls, case: Case, best: Tuning, changes: Tuning) -> "Variants":
        return cls(case, [best, *(best | {name: value} for name, value in changes.items())])


class Option(NamedTuple):
    """In `Annotated`, it describes a parameter of `Command.cases`."""

    help: str | None = None
    min: int | None = None
    max: int | None = None
    show_default: str | bool = True


@dataclass(frozen=True)
class Command:
    """`llmspeed-lab bench FAMILY`, which without any of this runs the family's suites."""

    # Makes cases of other sizes. Its parameters are further options, and its docstring the help.
    cases: Callable[..., Sequence[Case]] | None = None
    as_share: bool = False  # "95% of the peer", and not "0.95x"
    shows_memory: bool = False
    name: str = ""  # by default the family's


@dataclass(frozen=True)
class Samples:
    """Cases for the checks that every stage gets. By default `Case.sample` makes them."""

    DEFAULTS: ClassVar = {
        "small": (70, 1),
        "unaligned": (33, 1),
        "ragged": (136, 1),
        "whole_tiles": (128, 1),
        "profiled": (128, 2),
        "large": (1500, 1),
    }

    small: Case | None = None  # quick under every check of the emulator
    unaligned: Case | None = None  # with rows that no vector load can read
    ragged: Case | None = None  # of several tiles, the last of them in part
    whole_tiles: Case | None = None
    profiled: Case | None = None  # counted by both the tracer and Nsight Compute
    large: Case | None = None  # ragged, and enough to fill a GPU
