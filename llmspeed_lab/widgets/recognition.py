"""Tells which op a reader's function computes, and refuses to guess."""

import inspect

import torch

from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.errors import BuildError, InputError, KernelError
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.measure.contender import Contender

_ATTENTION_NAMES = (["q", "k", "v"], ["query", "key", "value"], ["queries", "keys", "values"])
_LEAST_LIKENESS = 0.6  # a cosine. Unrelated results have about 0, and most buggy ones far more


def recognise_family(contender: Contender, dtype: object, device: torch.device) -> str:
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
    known = next((name for name in DTYPES if name == dtype), None)
    if len(needed) == 2:
        # The operands are equally large, so a kernel for some other op stays inside them.
        product = GemmCase(64, 64, 128, known or "fp32")
        result = _try(contender, product, product.make_inputs(device))
        if result.shape != (product.m, product.n):
            found = (
                f"of [64, 128] and [128, 64] it makes {list(result.shape)}, and a @ b is [64, 64]"
            )
            raise _cannot_tell(contender, found)
        return "gemm"
    if len(needed) == 3:
        if needed in _ATTENTION_NAMES or "is_causal" in parameters:
            return "attention"
        attention = AttentionCase(1, 2, 128, 64, known or "fp16")
        inputs = attention.make_inputs(device)
        exact = attention.expected(*inputs).exact
        if not _resembles(_try(contender, attention, inputs), exact):
            raise _cannot_tell(contender, "its result is nothing like attention's")
        return "attention"
    raise _cannot_tell(contender, f"it needs {len(needed)} positional arguments")


def _try(contender: Contender, case: Case, inputs: Inputs) -> torch.Tensor:
    try:
        with torch.no_grad():
            result = contender.fn(*inputs)
    except (BuildError, KernelError, torch.OutOfMemoryError):  # whatever the op is
        raise
    except Exception as error:
        found = f"called like {case.op} on {case}, it raises {type(error).__name__}: {error}"
        raise _cannot_tell(contender, found) from error
    if not isinstance(result, torch.Tensor):
        raise _cannot_tell(contender, f"it returns {type(result).__name__}, and not a tensor")
    return result


def _resembles(result: torch.Tensor, exact: torch.Tensor) -> bool:
    if result.shape != exact.shape:
        return False
    found = result.to(exact).nan_to_num(0, 0, 0)
    return bool(torch.cosine_similarity(found.flatten(), exact.flatten(), 0) > _LEAST_LIKENESS)


def _cannot_tell(contender: Contender, reason: str) -> InputError:
    return InputError(
        f"cannot tell what {contender.name} computes: {reason}. If it returns a @ b, pass "
        "family='gemm', or family='attention' if it is fn(q, k, v, is_causal=False). For any other "
        "op, use lab.compare, lab.trace and lab.benchmark"
    )
