"""What a family tells the panels. It is plain data, so that registering imports no matplotlib."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llmspeed_lab.core.case import Case, WholeCallCase
from llmspeed_lab.core.stage import Overrides, Stage
from llmspeed_lab.jit.target import Target

# Fields of a case that get a control, with their options. Each starts at the case's own value.
Knobs = Mapping[str, Sequence[Any]]

SIZES = (256, 512, 1024, 2048, 4096)
TRACING = "Traffic is counted by the emulator for the source as written, before any cache"


@dataclass(frozen=True)
class Sizes:
    """What `Case.resized` changes."""

    axis: str = "size"
    name: str = "size"  # in one word, for a control and a title
    values: Sequence[int] = SIZES  # the speed panel's, which are recorded


@dataclass(frozen=True)
class Checks:
    """The correctness panel."""

    label: str = "size"
    shapes: Sequence[tuple[int, ...]] = ((100,), (128,), (17,), (1,))
    # Of a shape's sizes, `dtype` and the switches. By default a sample of the headline case.
    case: Callable[..., Case] | None = None
    switches: Mapping[str, str] = field(default_factory=dict)  # the case's fields, with labels
    inputs: str = "random normal inputs"
    rows_and_columns: tuple[str, str] = ("row", "column")  # of the map of errors
    row_axis: int = -2  # of the result, in that map
    same_for_all: bool = False  # a reader's function gets `Case.expected` too, and not `compare`
    scaled: bool = True  # its inputs are numbers, whose scale gets a control


@dataclass(frozen=True)
class Growth:
    """The usual memory panel: allocation and traffic against size."""

    allocated: Mapping[str, Any] = field(default_factory=dict)  # changes to the headline case
    traced: Mapping[str, Any] = field(default_factory=dict)
    note: str = ""  # follows the dtype in the footnote
    size_text: str = "size {:,}"  # how the headline names a size
    sizes: Sequence[int] = ()  # if it names any, calls are run at these and nothing is computed


class MemoryBars(NamedTuple):
    headline: str
    footnote: str
    sizes_title: str
    sizes: Mapping[str, int]  # in bytes. The first is what the others are compared with
    traffic_title: str
    traced: Mapping[str, Case]


class Measured(NamedTuple):
    """What a `Breakdown` may ask about."""

    label: str
    stage: Stage[Any]
    overrides: Overrides
    gpu: Target
    traffic: Callable[[Case], int]  # in bytes of sectors


@dataclass(frozen=True)
class Breakdown:
    """A memory panel of bars, for an op whose point is the size of what it keeps."""

    case: Case  # where the controls start
    sizes: Sequence[int]  # with the family's largest among them, at which the slider starts
    knobs: Knobs
    bars: Callable[[Any, Measured], MemoryBars]  # of that case, as the controls have changed it


class Spotlight(NamedTuple):
    """Cases whose speedups stand beside the speed against size, in TB/s."""

    title: str
    note: str  # on how the peer differs
    cases: Mapping[str, Case]
    for_stages_only: Mapping[str, Case]


@dataclass(frozen=True)
class Speed:
    """The speedup panel."""

    knobs: Knobs = field(default_factory=dict)
    # By peer, the colour and dashes of its line, if they are not the usual ones.
    peer_lines: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # Another family's stage, which this one sets out to beat on that GPU.
    rival: Callable[[Target], Stage[Any]] | None = None
    spotlight: Spotlight | None = None
    recorded_dtypes: Sequence[str] = ()  # by default all

    def settings(self) -> list[dict[str, Any]]:
        combinations = itertools.product(*self.knobs.values())
        return [dict(zip(self.knobs, values, strict=True)) for values in combinations]


@dataclass(frozen=True)
class Steps:
    """For a whole call that is a loop: one step is its memory panel, and has a timeline."""

    case: WholeCallCase  # of the timeline
    traced: WholeCallCase
    knobs: Knobs  # of the traced case
    last_kernel: str  # of each step
    # Each kind of kernel, with words that give its name away. The last kind is all the others.
    kinds: Mapping[str, Sequence[str]]

    def kind_of(self, kernel: str) -> str:
        found = (kind for kind, words in self.kinds.items() if any(w in kernel for w in words))
        return next(found, list(self.kinds)[-1])


@dataclass(frozen=True)
class Climb:
    """The chart of the whole climb."""

    plot: str = ""  # the title, which families of one unit may share; by default the op
    heading: str = ""  # what stands before the case


@dataclass(frozen=True)
class Recognition:
    """How the panels tell that a reader's function computes this op."""

    hint: str  # follows "pass family=NAME if"
    trial: Case
    arguments: int  # that it needs, by position
    names: Sequence[Sequence[str]] = ()  # of those, which spare it the trial
    keyword: str = ""  # so does a parameter of this name
    by_values: bool = False  # the shape of a trial's result is not enough
