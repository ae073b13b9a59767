"""Allocating so that PyTorch reserves what planning/engine/footprint.py expects, and no more.

Its allocator rounds each request up, and carves new tensors out of what it has cached. A lasting
tensor in a temporary's old segment would keep all of that segment from going back to CUDA.
"""

from collections.abc import Sequence

import torch

from llmspeed_lab.multiples import round_up

_ALIGNMENT = 512  # the allocator's own


def release_cached(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.empty_cache()


def allocate_together(sizes: Sequence[int], device: torch.device) -> list[torch.Tensor]:
    """Bytes, in one new segment. On the emulator they lie apart, so that it sees an overrun."""
    if device.type != "cuda":
        return [torch.empty(size, dtype=torch.uint8, device=device) for size in sizes]
    release_cached(device)
    padded = [round_up(size, _ALIGNMENT) for size in sizes]
    block = torch.empty(sum(padded), dtype=torch.uint8, device=device)
    return [part[:size] for part, size in zip(block.split(padded), sizes, strict=True)]


def cache_one_segment(size: int, device: torch.device) -> None:
    """Temporaries then come out of it, and join up again. Segments of their own never would."""
    if device.type == "cuda":
        allocate_together([size], device)
