"""One step of a loop as a timeline: the GPU's kernels, and the host's calls to CUDA."""

import itertools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from llmspeed_lab.errors import SetupError


class Span(NamedTuple):
    name: str
    start: float  # in microseconds
    end: float


@dataclass(frozen=True)
class Timeline:
    """It runs from the end of one step's last kernel to the end of the next's."""

    kernels: list[Span]
    host: list[Span]

    @property
    def length(self) -> float:
        return max(each.end for each in self.kernels)

    @property
    def gaps(self) -> list[Span]:
        """Where no kernel runs."""
        reached = itertools.accumulate((each.end for each in self.kernels), max, initial=0.0)
        pairs = zip(reached, self.kernels, strict=False)
        return [Span("gap", end, each.start) for end, each in pairs if each.start > end]

    @property
    def idle(self) -> float:
        return sum(gap.end - gap.start for gap in self.gaps)


def timeline_of(loop: Callable[[], object], last_kernel: str) -> Timeline:
    """`loop` must be warm. Profiling slows the host's launches a little."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces itself on stderr
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as recording:
        loop()
        torch.cuda.synchronize()
    kernels, host = [], []
    for event in recording.events():
        span = Span(_short(event.name), event.time_range.start, event.time_range.end)
        if event.device_type.name == "CUDA":
            kernels.append(span)
        elif span.name.startswith("cu"):
            host.append(span)
    return median_step(kernels, host, last_kernel)


def median_step(kernels: list[Span], host: list[Span], last_kernel: str) -> Timeline:
    ends = sorted(each.end for each in kernels if each.name == last_kernel)
    ends = ends[:-1]  # in the last step, the host has no next one to launch
    steps = sorted(itertools.pairwise(ends), key=lambda step: step[1] - step[0])
    if not steps:
        raise SetupError("PyTorch's profiler saw no step on this GPU: is another profiler running?")
    start, end = steps[len(steps) // 2]

    def within(spans: Iterable[Span]) -> list[Span]:
        return [
            Span(name, round(max(a, start) - start, 1), round(min(b, end) - start, 1))
            for name, a, b in sorted(spans, key=lambda span: span.start)
            if b > start and a < end
        ]

    return Timeline(within(kernels), within(host))


def _short(name: str) -> str:
    """Without a kernel's type, namespaces and arguments."""
    bare = re.split(r"[<(]", name.replace("(anonymous namespace)", ""))[0].strip()
    return re.split(r"::| ", bare.removeprefix("void "))[-1]
