"""What an exercise's trials work with."""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from llmspeed_lab.core.case import Expected
from llmspeed_lab.exercises.answer import Answer, bytes_of
from llmspeed_lab.exercises.runs import Run
from llmspeed_lab.exercises.verdict import NotYet, Race
from llmspeed_lab.measure.accuracy import Comparison, compare, judge
from llmspeed_lab.measure.calls import Arguments
from llmspeed_lab.measure.reference import Reference


class Attempt:
    """Each run is traced, and so fully checked."""

    def __init__(self, answer: Answer, seed: int) -> None:
        self.random = random.Random(seed)
        self.trial = ""
        self._answer = answer
        self._generator = torch.Generator().manual_seed(seed)
        self._outputs: dict[torch.Tensor, Run | None] = {}  # each with the run that it was given to
        self._races: dict[str, Race] = {}  # those that were overlooked, by their trials

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator).to(dtype)

    def output(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Full of NaN, or of the largest integer, so that an element never written shows."""
        blank = torch.nan if dtype.is_floating_point else torch.iinfo(dtype).max
        output = torch.full(shape, blank, dtype=dtype)
        self._outputs[output] = None
        return output

    def run(self, trial: str, *args: Any, overlook_races: bool = False) -> Run:
        """Call the launcher. `trial` describes the input, as in "a 33x70 matrix".

        A race that is overlooked is kept for `require_no_race`.
        """
        self.trial = trial
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        outputs = [x for x in tensors if x in self._outputs]
        inputs = [(x, x.clone()) for x in tensors if x not in self._outputs]
        blanks = [x.clone() for x in outputs]  # a trial may have filled some in
        try:
            run = self._answer(*args)
        except Race as race:
            if not overlook_races:
                raise
            self._races[trial] = race
            run = self._run_despite(race, args)
        self._outputs = dict.fromkeys(outputs, run)

        intact = all(torch.equal(bytes_of(now), bytes_of(before)) for now, before in inputs)
        self.require(intact, "an input was overwritten")
        written = sum(
            int((~_is_blank(x) & (x != was)).sum()) * x.element_size()
            for x, was in zip(outputs, blanks, strict=True)
        )
        self.require(run.global_store_bytes >= written, "a kernel has to write the result")
        self.require(
            run.usage.copied_bytes == 0,
            "a kernel has to read the inputs: cudaMemcpy may not take them elsewhere",
        )
        return replace(run, trial=trial)

    def expect(self, result: torch.Tensor, expected: Expected, name: str = "out") -> None:
        """Each element has to be within its slack of the exact value, and one rounding."""
        self._accept(judge(result, expected), result, expected.exact, name)

    def compare(
        self, result: torch.Tensor, reference: Callable[..., Any], *inputs: Any, name: str = "out"
    ) -> None:
        """`result` has to be `reference(*inputs)`, within the tolerances of `lab.compare`."""
        comparison = compare(lambda *_: result, reference, *inputs)
        (exact,) = Reference(reference, Arguments(inputs, {})).exact.values()
        self._accept(comparison, result, exact, name)

    def require(self, condition: bool, complaint: str) -> None:
        if not condition:
            raise NotYet(complaint)

    def require_no_race(self) -> None:
        """Fails with the first race that was overlooked."""
        for trial, race in self._races.items():
            self.trial = trial
            raise NotYet(f"the values came out right, but only by luck: {race}")

    def require_no_conflicts(self, run: Run) -> None:
        self.require_at_most(run, "bank_conflicts", 0)

    def require_at_most(self, run: Run, count: str, budget: float) -> None:
        """`count` names one of a trace's. The complaint quotes the lines that add most to it."""
        if (found := getattr(run, count)) > budget:
            self.trial = run.trial
            limit = f", and the budget is {int(budget):,}" if budget else ""
            what = f"{found:,} {count.replace('_', ' ')}{limit}"
            raise NotYet(
                f"the values are right, but there are {what}:{run.blame(count)}".rstrip(":")
            )

    def _run_despite(self, race: Race, args: tuple[Any, ...]) -> Run:
        try:
            return self._answer(*args, overlook_races=True)
        except NotYet:  # which the race may have caused
            raise race from None

    def _accept(
        self, comparison: Comparison, result: torch.Tensor, right: torch.Tensor, name: str
    ) -> None:
        if comparison:
            return
        wrong = (comparison.ratios > 1).flatten().nonzero()
        offset = int(wrong[0])
        # torch's own would first import sympy.
        index = [int(each) for each in np.unravel_index(offset, result.shape)]
        found, exact = float(result.flatten()[offset]), float(right.flatten()[offset])
        if _is_blank(result).flatten()[offset] and self._is_unwritten(result, offset):
            complaint = f"is never written, and should be {exact:.5g}"
        else:
            complaint = _describe_error(
                found, exact, float(comparison.tolerances.flatten()[offset])
            )
        if race := self._races.get(self.trial):
            complaint += f". The cause may be a {race}"
        raise NotYet(
            f"{len(wrong):,} of {result.numel():,} values are wrong. The first is {name}{index}, "
            f"which {complaint}"
        )

    def _is_unwritten(self, result: torch.Tensor, offset: int) -> bool:
        run = self._outputs.get(result)
        return run is not None and not any(offset in s.elements for s in run.stores_to(result))


def _is_blank(output: torch.Tensor) -> torch.Tensor:
    return output.isnan() if output.is_floating_point() else output == torch.iinfo(output.dtype).max


def _describe_error(found: float, exact: float, tolerance: float) -> str:
    """A near miss gets the digits that show it, and the tolerance."""
    if f"{found:.3g}" != f"{exact:.3g}" and not math.isclose(found, exact, rel_tol=1e-3):
        return f"is {found:.5g}, and should be {exact:.5g}"
    return f"is {found:.9g}, and should be {exact:.9g} to within {tolerance:.2g}"
