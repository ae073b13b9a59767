"""A wrong kernel's time means nothing, so a race checks what its contenders compute."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.errors import KernelError
from llmspeed_lab.measure.accuracy import Comparison, Standard, judge
from llmspeed_lab.measure.calls import Arguments, take_apart
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.op import OpCase
from llmspeed_lab.measure.pytorch_traffic import storage_of
from llmspeed_lab.measure.timing import Check

Calls = Mapping[Contender, Callable[..., Any]]


def checks_by_expectation(case: Case, calls: Calls, inputs: Inputs) -> dict[Contender, Check]:
    expected = case.expected(*inputs)
    return _checks(case, calls, lambda output: judge(output, expected))


def checks_by_comparing(case: OpCase, calls: Calls, inputs: Arguments) -> dict[Contender, Check]:
    """Checks a call of each now. A timed call can be checked too, if the inputs stay the same."""
    if case.outline.is_random:
        return {}
    standard, inputs_stay = Standard(case.reference, inputs), not case.outline.changed
    for contender, call in calls.items():
        used = inputs.copied()
        results = used.results_of(call, contender.name)
        _require(case, contender, standard.judge(results))
        # A race overwrites the result that it is about to check.
        inputs_stay &= {*map(storage_of, results.values())}.isdisjoint(
            map(storage_of, used.tensors)
        )
        inputs_stay &= all(map(torch.equal, used.tensors, inputs.tensors))
    if not inputs_stay:
        return {}
    return _checks(case, calls, lambda output: standard.judge(take_apart(output, "fn")))


def _checks(
    case: Case, calls: Calls, verdict_on: Callable[[Any], Comparison]
) -> dict[Contender, Check]:
    def check(contender: Contender, output: Any) -> None:
        _require(case, contender, verdict_on(output))

    return {contender: functools.partial(check, contender) for contender in calls}


def _require(case: Case, contender: Contender, verdict: Comparison) -> None:
    if not verdict:
        raise KernelError(
            f"{contender.label} is wrong on {case}, so its time means nothing: an element is "
            f"off by {verdict.worst_ratio:.3g} times its tolerance"
        )
