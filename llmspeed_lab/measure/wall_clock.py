"""Times calls that launch, replay and wait by themselves, as a user who waits for them would."""

import time
from collections.abc import Callable
from typing import TypeVar

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.measure.memory import memory_capacity
from llmspeed_lab.measure.timing import elapsed_ms

Result = TypeVar("Result")

_READ_BYTES = 2**31  # dozens of times L2, and long enough to hide a kernel's start
_ROW = 2**14


def wall_clock_ms(call: Callable[[], Result], device: torch.device) -> tuple[float, Result]:
    _wait_for(device)
    start = time.perf_counter()
    result = call()
    _wait_for(device)
    return (time.perf_counter() - start) * 1e3, result


def read_bytes_per_ms(device: torch.device) -> float:
    """The best read of the GPU's memory: a large sum, PyTorch's or the lab's, whichever is faster.

    A copy would not do, since a memory that turns between reading and writing moves less.
    """
    size = min(_READ_BYTES, memory_capacity(device) // 16)
    x, row_sums = torch.randn(size // (4 * _ROW), _ROW, device=device), stage("rows/sum")
    reads = (x.sum, lambda: row_sums(x))
    with torch.cuda.device(device):
        return x.nbytes / min(elapsed_ms(read) for read in reads for _ in range(3))


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
