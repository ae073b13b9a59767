"""What the memory, speedup and tuning panels conclude, as values: each is a panel's `verdict`."""

from dataclasses import dataclass, field

from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.bench.speeds import Field, Speeds, Untimed
from llmspeed_lab.core.case import Case
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.op import OpCase


class Findings:
    def __str__(self) -> str:
        """They differ between machines, so they stay out of a panel's plain text."""
        return ""


@dataclass(frozen=True)
class Allocation:
    size: int  # the largest on the chart
    needed: int
    result: int  # the least that a call can allocate
    fits: bool


@dataclass(frozen=True)
class Traffic:
    counts: dict[str, int]  # by contender, at the largest traced size. Empty if they are unknown
    least: int  # in bytes
    left_out: list[str]  # of the last contender's count


@dataclass(frozen=True)
class MemoryFindings(Findings):
    allocation: Allocation | None
    traffic: Traffic | None  # None if the function cannot be traced


@dataclass(frozen=True)
class SizeFindings(Findings):
    sizes: dict[str, int]
    traffic: dict[str, int]


@dataclass(frozen=True)
class SpeedFindings(Findings):
    times: dict[str, Measurement]  # by each contender's label
    untimed: Untimed | None  # why the one that the panel is about is not among them
    is_live: bool
    # Without a time: its sectors and wavefronts, as shares of the baseline's.
    traffic_shares: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, contender: Contender, speeds: Speeds, times: Field) -> "SpeedFindings":
        untimed = None if contender in times else speeds.reason(contender)
        return cls({each.label: time for each, time in times.items()}, untimed, speeds.is_live)


def unchecked_note(case: Case) -> str:
    """A race checks every result that it can. This follows its footnote where it cannot."""
    is_random = isinstance(case, OpCase) and case.outline.is_random
    return " The op draws random numbers, so its results are NOT checked." * is_random
