"""Compares a result with float64, element by element."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from llmspeed_lab.core.case import Expected
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.calls import Arguments, Results
from llmspeed_lab.measure.reference import Reference
from llmspeed_lab.measure.tolerance import Tolerance


@dataclass(frozen=True)
class Comparison:
    """How far a result is from float64. It is true if every element is within its tolerance.

    For several results, `parts` has a comparison of each, and the tensors here are theirs,
    flattened and joined.
    """

    passed: bool
    max_error: float  # infinite if the result holds NaN or an infinity in the wrong place
    worst_ratio: float  # the largest error as a share of its own tolerance
    reference_error: float | None  # the reference's own largest error, in the same precision
    errors: torch.Tensor = field(repr=False)
    tolerances: torch.Tensor = field(repr=False)
    ratios: torch.Tensor = field(repr=False)  # errors / tolerances
    overflows: int = 0  # results that are rightly infinite, being too large for their dtype
    parts: tuple["Comparison", ...] = field(default=(), repr=False)

    def __bool__(self) -> bool:
        return self.passed


def compare(
    fn: Callable[..., Any], reference: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Comparison:
    """Check `fn(*args)` against `reference` on the same arguments in float64.

    Each element has a tolerance of its own: how far the reference moves there when its inputs move
    by a kernel's rounding errors. Both callables get the keyword arguments, and copies of the
    tensors. They return a tensor, or a tuple, list or dict of tensors.
    """
    standard = Standard(reference, Arguments(args, kwargs))
    return standard.judge(standard.results_of(fn))


class Standard:
    """What `compare` holds results to. It takes many runs of the reference, so it can be shared."""

    def __init__(self, reference: Callable[..., Any], arguments: Arguments) -> None:
        self._arguments, self._reference = arguments, Reference(reference, arguments)
        self._own = functools.cache(self._reference.own)
        self._tolerance = functools.cache(lambda dtypes: Tolerance(self._reference, dict(dtypes)))

    @property
    def exact(self) -> Results:
        return self._reference.exact

    def results_of(self, fn: Callable[..., Any]) -> Results:
        return self._arguments.copied().results_of(fn, "fn")

    def judge(self, results: Results) -> Comparison:
        _check_comparable(results, self.exact)
        tolerance = self._tolerance(tuple((place, x.dtype) for place, x in results.items()))
        parts = []
        for place, result in results.items():
            # An FP32 result is held to FP32, whatever the inputs are.
            own = self._own(torch.float32 if result.dtype == torch.float32 else None)
            parts.append(_compare_one(place, result, tolerance, own.get(place)))
        return parts[0] if "" in results else _joined(parts)


def judge(result: torch.Tensor, expected: Expected, own: torch.Tensor | None = None) -> Comparison:
    """Hold `result` to the expected value: within its slack, and one rounding to its dtype."""
    exact, tolerances = expected
    _check_shape(result, exact)
    result = result.detach().to(exact.device)
    if result.is_floating_point() and exact.is_floating_point():
        kind = torch.finfo(result.dtype)
        step = kind.eps * (exact.abs().nan_to_num(posinf=0) + kind.tiny)
        tolerances = tolerances + step

    errors = _errors(result, expected)
    ratios = torch.where(errors == 0, 0, errors / tolerances).nan_to_num(math.inf, math.inf)
    worst_ratio = _largest(ratios)
    return Comparison(
        passed=worst_ratio <= 1,
        max_error=_largest(errors),
        worst_ratio=worst_ratio,
        reference_error=None if own is None else _largest(_errors(own.to(exact.device), expected)),
        errors=errors,
        tolerances=tolerances,
        ratios=ratios,
        overflows=int((result.double().isinf() & exact.isfinite() & (errors == 0)).sum()),
    )


def _compare_one(
    place: str, result: torch.Tensor, tolerance: Tolerance, own: torch.Tensor | None
) -> Comparison:
    expected = tolerance.expected(place, own)
    if verdict := judge(result, expected, own):
        return verdict
    settled = tolerance.across_jumps(place, result, verdict.ratios > 1, verdict.tolerances)
    if own is not None and not own.is_floating_point():  # an index that its own rounding led it to
        settled = torch.where(result.to(own.device) == own, own, settled)
    return judge(result, Expected(settled.to(expected.exact), expected.slack), own)


def _joined(parts: Sequence[Comparison]) -> Comparison:
    def joined(name: str) -> torch.Tensor:
        device = parts[0].errors.device
        return torch.cat([getattr(part, name).flatten().to(device) for part in parts])

    own_errors = [part.reference_error for part in parts if part.reference_error is not None]
    return Comparison(
        passed=all(parts),
        max_error=max(part.max_error for part in parts),
        worst_ratio=max(part.worst_ratio for part in parts),
        reference_error=max(own_errors, default=None),
        errors=joined("errors"),
        tolerances=joined("tolerances"),
        ratios=joined("ratios"),
        overflows=sum(part.overflows for part in parts),
        parts=tuple(parts),
    )


def _errors(result: torch.Tensor, expected: Expected) -> torch.Tensor:
    exact, found = expected.exact, result.double()
    errors = (found - exact.double()).abs().nan_to_num(math.inf, math.inf)
    if not (result.is_floating_point() or exact.is_floating_point()):
        return errors.maximum(result != exact)  # float64 cannot tell large integers apart
    # Infinity is right where the exact value is infinite, or too large for the result's dtype.
    largest_allowed = (exact + found.sign() * expected.slack).to(result.dtype).double()
    is_right = (found.isinf() & (found == largest_allowed)) | (found.isnan() & exact.isnan())
    return errors.masked_fill_(is_right, 0)


def _largest(values: torch.Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0


def _check_comparable(results: Results, exact: Results) -> None:
    if results.keys() != exact.keys():
        got, wanted = (
            "one tensor" if "" in each else f"tensors at {', '.join(each)}"
            for each in (results, exact)
        )
        raise InputError(f"fn returned {got}, but should return {wanted}, as reference does")
    for place, result in results.items():
        where = place and f" at {place}"
        _check_shape(result, exact[place], where)
        if result.numel() and exact[place].double().isnan().all():
            raise InputError(f"reference returned only NaN{where}, so there is nothing to compare")


def _check_shape(result: Any, exact: torch.Tensor, where: str = "") -> None:
    if not isinstance(result, torch.Tensor) or result.shape != exact.shape:
        got = f"shape {list(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise InputError(f"fn returned {got}{where}, but should return shape {list(exact.shape)}")
