"""Checks that depend on more than a layout, and so are made on every call."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from llmspeed_lab.errors import InputError

_FP32_MAX = torch.finfo(torch.float32).max
_OVERLAP_SEARCH_STEPS: Any = 100_000  # NumPy's stubs know only its two special values


def as_factor(name: str, value: Any) -> float:
    """A scalar argument. A tensor is refused, because reading it would wait for the GPU."""
    if type(value) is not float:
        if isinstance(value, torch.Tensor) or not hasattr(value, "__float__"):
            raise InputError(f"{name} is a {type(value).__name__}, but must be a number")
        try:
            value = float(value)
        except (TypeError, OverflowError):
            value = math.nan
    if not -_FP32_MAX <= value <= _FP32_MAX:
        raise InputError(f"{name} is {value}, but must be a finite float32 number")
    return float(value)


def claim_out(out: torch.Tensor, **inputs: torch.Tensor | None) -> None:
    """Refuse an `out` that shares a byte with an input, and tell autograd that it will change."""
    start = out.data_ptr()
    storage_end = _storage_end(out)
    for name, tensor in inputs.items():
        if tensor is None or tensor.data_ptr() >= storage_end or _storage_end(tensor) <= start:
            continue
        if _share_memory(out, tensor):
            raise InputError(f"out overlaps {name}, which would be overwritten while it is read")
    torch.autograd.graph.increment_version(out)


def _storage_end(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()
    return storage.data_ptr() + storage.nbytes()


def _share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Exact, so that interleaved slices of one buffer pass. NumPy compares addresses only."""
    if a.numel() == 0 or b.numel() == 0:
        return False
    try:
        return np.shares_memory(_addresses(a), _addresses(b), max_work=_OVERLAP_SEARCH_STEPS)
    except np.exceptions.TooHardError:
        return True


def _addresses(tensor: torch.Tensor) -> np.ndarray:
    size = tensor.element_size()
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "typestr": f"|V{size}",
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * size for stride in tensor.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
