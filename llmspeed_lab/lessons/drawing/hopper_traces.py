"""What the Hopper pictures are drawn from: runs on the emulator, whichever GPU the reader has."""

import functools

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.tracing import log_events

BLOCK_K = 64  # as in gemm/operand_tile.cuh
WARPGROUP_WARPS = 4
EMULATED_MULTIPROCESSORS = 4  # what the emulator tells a launcher that asks


@functools.cache
def first_block(name: str, shape: tuple[int, int, int], **tuning: int) -> tuple[Event, ...]:
    """What block 0 of a stage starts and waits for, on a product whose `shape` is (m, n, k)."""
    m, n, k = shape
    a, b = torch.zeros(m, k).half(), torch.zeros(k, n).half()
    events = log_events(stage(name), a, b, out_dtype=torch.float16, **tuning)
    return tuple(event for event in events if event.block == 0)
