"""Finds how far rounding can take each element of a reference's result, by trying it."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping

import torch

from llmspeed_lab.core.case import FP32_EPSILON, Expected
from llmspeed_lab.measure.calls import Results
from llmspeed_lab.measure.reference import (
    Nudge,
    Reference,
    finite_size,
    halves_apart,
    neighbours_apart,
)

_TRIALS = 16  # with fewer, some element in a million would hardly move in any of them
# A nudge is this many times the error that it stands for, and what it moves is scaled down again.
# So where the reference jumps, as floor does, the jump adds only a small share of itself.
_MAGNIFICATION = 64
_LARGE_NUDGE = 1 / 4
_MARGIN = 3  # for the element whose roundings are unlucky, and whose trials are too
_NEAR_ONE_STEPS = 2
_NARROW_STEPS = 1.5  # for what a kernel keeps in 16 bits: partial sums, probabilities
# Past this many tolerances the reference's own error is no rounding: it has overflowed, say.
_MOST_FOR_OWN_ERROR = 8
_JUMP = 8  # tolerances; a rounding moves no smooth function that far


class Tolerance:
    """For a function whose results have these dtypes."""

    def __init__(self, reference: Reference, dtypes: Mapping[str, torch.dtype]) -> None:
        self._reference, self._dtypes = reference, dtypes
        floats = {dtype for dtype in dtypes.values() if dtype.is_floating_point}
        self._step = torch.finfo(torch.float64).eps if floats == {torch.float64} else FP32_EPSILON
        # The roundings of a sum have either sign, so together they grow like a random walk.
        self._sum_error = (8 + math.sqrt(reference.longest_sum)) * self._step
        self._known_slopes: dict[Nudge, Results] = {}

    def expected(self, place: str, own: torch.Tensor | None) -> Expected:
        """`own` is the reference's result in the same precision: no function need do better."""
        exact, dtype = self._reference.exact[place], self._dtypes[place]
        if not exact.is_floating_point():
            return Expected(exact, torch.zeros_like(exact, dtype=torch.float64))
        exact = exact.double()
        if not dtype.is_floating_point:
            return Expected.exactly(exact)

        value = finite_size(exact)
        slack = self._sum_error * self._sizes_of_sums[place].maximum(value)
        # A kernel may flush what is too small for a normal number, before it would have grown.
        wide = torch.finfo(torch.float64 if dtype == torch.float64 else torch.float32)
        slack += wide.tiny / wide.eps
        if dtype.itemsize < 4:
            # No kernel computes in FP8: it only stores its result so.
            narrow = torch.finfo(dtype if dtype.itemsize == 2 else torch.bfloat16)
            # The inputs are exact, and only parts of the result are rounded to 16 bits. Those are
            # no larger than a large nudge shows, however sensitive the reference is to a small one.
            nudges = Nudge(4 * narrow.eps), Nudge(_LARGE_NUDGE)
            small, large = (self._slopes(nudge)[place] for nudge in nudges)
            parts = small.minimum(large).maximum(value).clamp_(min=narrow.tiny)
            slack += _NARROW_STEPS * narrow.eps * parts
        if own is not None:
            own_errors = finite_size(own.to(exact) - exact)
            slack = (2 * own_errors).clamp_(slack, _MOST_FOR_OWN_ERROR * slack)
        return Expected(exact, slack)

    def across_jumps(
        self, place: str, result: torch.Tensor, wrong: torch.Tensor, tolerances: torch.Tensor
    ) -> torch.Tensor:
        """The exact values, but where a `wrong` element is right for inputs a rounding away.

        Of two sums that nearly tie, either may come out larger. An exact tie involves no rounding,
        so there the reference's own rule stands, if it has one.
        """
        reference, exact = self._reference, self._reference.exact[place]

        def matches(other: torch.Tensor) -> torch.Tensor:
            is_near = (result.to(exact.device).double() - other.double()).abs() <= tolerances
            return is_near & ((other.double() - exact.double()).abs() > _JUMP * tolerances)

        settled, wrong, patience = exact, wrong.clone(), _TRIALS
        for seed in itertools.count():
            if seed == patience or not wrong.any():
                break
            other = reference.nudged(Nudge(self._sum_error), seed).get(place, exact)
            found = wrong & matches(other)
            if found.any() and not reference.leaves_ties_open:
                hair = Nudge(4 * torch.finfo(torch.float64).eps)
                found &= ~matches(reference.nudged(hair, seed).get(place, exact))
            if found.any():
                settled, patience = torch.where(found, other, settled), seed + 2 * _TRIALS
                wrong &= ~found
        return settled

    @functools.cached_property
    def _sizes_of_sums(self) -> Results:
        """What an error in the sums is a share of: their terms, or the parts that cancel."""
        share = min(_MAGNIFICATION * self._sum_error, _LARGE_NUDGE)
        nudge = Nudge(share, near_one=_NEAR_ONE_STEPS * self._step * share / self._sum_error)
        at_random = self._slopes(nudge)
        patterns = (halves_apart, neighbours_apart)
        apart = self._farthest((self._reference.nudged(nudge, 0, each) for each in patterns), share)
        return {place: apart[place].maximum(_MARGIN * at_random[place]) for place in apart}

    def _slopes(self, nudge: Nudge) -> Results:
        if nudge not in self._known_slopes:
            trials = (self._reference.nudged(nudge, seed) for seed in range(_TRIALS))
            self._known_slopes[nudge] = self._farthest(trials, nudge.share)
        return self._known_slopes[nudge]

    def _farthest(self, trials: Iterable[Results], share: float) -> Results:
        """How far each element moves at most, over the share of their values that the inputs do."""
        exact = {place: x.double() for place, x in self._reference.exact.items()}
        farthest = {place: torch.zeros_like(x) for place, x in exact.items()}
        for results in trials:
            for place, result in results.items():
                moved = finite_size(result.double() - exact[place])
                farthest[place] = farthest[place].maximum(moved)
        return {place: moved / share for place, moved in farthest.items()}
