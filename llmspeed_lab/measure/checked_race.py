"""A race for an experiment, whose calls are not all stages. A wrong one's time means nothing."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from llmspeed_lab.core.case import Case
from llmspeed_lab.errors import KernelError
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.timing import give_memory_back, race

Call = Callable[..., Any]


def microseconds_on(
    case: Case, calls: Mapping[str, Call], device: torch.device, peer: str | None = None
) -> dict[str, float]:
    """By label. Our calls are checked against float64, and the case's `peer` races with them."""
    inputs = case.make_inputs(device)
    expected = case.expected(*inputs)

    def check(label: str, output: torch.Tensor) -> None:
        if not judge(output, expected):
            raise KernelError(f"{label} is wrong on {case}, so its time means nothing")

    checks = {label: functools.partial(check, label) for label in calls}
    field = {**calls, peer: case.peers(inputs)[peer]} if peer else calls
    return {label: each.ms * 1e3 for label, each in race(field, inputs, checks=checks).items()}


def speedup_on(case: Case, label: str, call: Call, peer: str, device: torch.device) -> float:
    times = microseconds_on(case, {label: call}, device, peer)
    give_memory_back()
    return times[peer] / times[label]
