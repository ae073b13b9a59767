"""Allocating so that PyTorch reserves just what planning/engine/ expects.

Its allocator rounds each request up, and carves new tensors out of what it has cached. A lasting
tensor in a temporary's old segment would keep all of that segment from going back to CUDA.
"""

import math
from collections.abc import Sequence

import torch

from llmspeed_lab.planning.engine.segments import (
    MOST_SMALL,
    SMALL_SEGMENT,
    Scratch,
    large_segment,
    packed,
)


class Segment:
    """Room for lasting tensors. On the emulator they lie apart, so that it sees an overrun."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.device, self._size, self._used = device, size, 0
        release_cached(device)
        self._bytes = _empty(large_segment(size), device) if device.type == "cuda" else None

    def take(self, shape: Sequence[int], dtype: torch.dtype = torch.uint8) -> torch.Tensor:
        start, size = self._used, math.prod(shape) * dtype.itemsize
        self._used += packed([size])
        assert self._used <= self._size, "planning/engine/ has not counted this tensor"
        place = _empty(size if self._bytes is None else 0, self.device)
        if self._bytes is not None:  # a view would bring the whole segment into a copy or a trace
            place.set_(self._bytes.untyped_storage()[start : start + size])
        return place.view(dtype).view(*shape)


def release_cached(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()


def cache_segments(scratch: Scratch, device: torch.device) -> None:
    """Temporaries then come out of them, and join up again. Segments of their own never would."""
    if device.type == "cuda":
        small = [MOST_SMALL] * (scratch.small_segments * SMALL_SEGMENT // MOST_SMALL)
        all_at_once = [_empty(size, device) for size in (large_segment(scratch.large), *small)]
        del all_at_once


def _empty(size: int, device: torch.device) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)
