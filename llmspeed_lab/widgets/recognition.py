"""Tells which op a reader's function computes, and refuses to guess."""

import inspect
from dataclasses import replace
from typing import Any

import torch

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.registry import families
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.errors import BuildError, InputError, KernelError
from llmspeed_lab.measure.contender import Contender

_LEAST_LIKENESS = 0.6  # a cosine. Unrelated results have about 0, and most buggy ones far more


def recognise_family(contender: Contender, dtype: object, device: torch.device) -> Family:
    """Goes by what a wrong kernel still has in common with a right one."""
    try:
        parameters = inspect.signature(contender.fn).parameters
    except (TypeError, ValueError):
        raise _cannot_tell(contender, "it has no signature") from None
    needed = [
        name.lower()
        for name, each in parameters.items()
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    candidates = {
        family: signs
        for family in families()
        if (signs := family.recognition) and signs.arguments == len(needed)
    }
    for family, signs in candidates.items():
        if needed in map(list, signs.names) or signs.keyword in parameters:
            return family
    refusals = []
    for family, signs in candidates.items():
        trial: Any = signs.trial
        trial = replace(trial, dtype=next((name for name in DTYPES if name == dtype), trial.dtype))
        try:
            _try(contender, family.op, trial, device, by_values=signs.by_values)
        except _Unlike as unlike:
            refusals.append(unlike)
        else:
            return family
    if refusals:
        raise _cannot_tell(contender, str(refusals[0])) from refusals[0].__cause__
    raise _cannot_tell(contender, f"it needs {len(needed)} positional arguments")


class _Unlike(Exception):
    """How a trial call differed from the op."""


def _try(
    contender: Contender, op: str, case: Case, device: torch.device, *, by_values: bool
) -> None:
    inputs = case.make_inputs(device)
    exact = case.expected(*inputs).exact
    try:
        with torch.no_grad():
            result = contender.tuned(*inputs)
    except (BuildError, KernelError, torch.OutOfMemoryError):  # whatever the op is
        raise
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
        raise _Unlike(f"called like {op} on {case}, it raises {raised}") from error
    if not isinstance(result, torch.Tensor):
        raise _Unlike(f"it returns {type(result).__name__}, and not a tensor")
    if by_values and not _resembles(result, exact):
        raise _Unlike(f"its result is nothing like {op}'s")
    if result.shape != exact.shape:
        given = " and ".join(str(list(each.shape)) for each in inputs)
        raise _Unlike(f"of {given} it makes {list(result.shape)}, and {op} is {list(exact.shape)}")


def _resembles(result: torch.Tensor, exact: torch.Tensor) -> bool:
    if result.shape != exact.shape:
        return False
    found = result.to(exact).nan_to_num(0, 0, 0)
    return bool(torch.cosine_similarity(found.flatten(), exact.flatten(), 0) > _LEAST_LIKENESS)


def _cannot_tell(contender: Contender, reason: str) -> InputError:
    hints = (f"family={f.name!r} if {f.recognition.hint}" for f in families() if f.recognition)
    return InputError(
        f"cannot tell what {contender.name} computes: {reason}. To say so, pass "
        f"{', or '.join(hints)}. For any other op, pass "
        "family=lab.Op(name, reference, inputs)"
    )
