"""What lesson 26's pictures are drawn from: runs of the flash kernels on the emulator."""

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.requests import rows_touched
from llmspeed_lab.emulator.tracing import log_requests, trace
from llmspeed_lab.families.attention import AttentionCase
from llmspeed_lab.lessons.drawing.probing import probes_beside

TILE = 16
NARROW_HEAD = 4  # keeps the log short; which rows a block visits does not depend on it


class Visit(NamedTuple):
    """One block: the queries whose results it stored, and the keys that it loaded."""

    queries: range
    keys: range

    @property
    def steps(self) -> range:
        """The first key of each."""
        return self.keys[::TILE]


@functools.cache
def visits(lengths: tuple[int, ...], window: int) -> list[Visit]:
    """Of attention/flash on causal sequences of these lengths, in the order of its blocks."""
    q, k, v, out = (torch.zeros(1, 1, sum(lengths), NARROW_HEAD) for _ in range(4))
    options: dict[str, Any] = dict(is_causal=True, window=window, block_q=TILE, block_kv=TILE)
    if len(lengths) > 1:
        offsets = torch.tensor([0, *itertools.accumulate(lengths)])
        options |= dict(cu_seqlens_q=offsets, cu_seqlens_k=offsets)
    blocks = defaultdict(list)
    for request in log_requests(stage("attention/flash"), q, k, v, out=out, **options):
        if request.access.startswith("global"):
            blocks[request.block].append(request)
    touched = ([rows_touched(blocks[block], x) for x in (out, k)] for block in sorted(blocks))
    return [
        Visit(range(queries[0], queries[-1] + 1), range(keys[0], keys[-1] + 1))
        for queries, keys in touched
        if queries
    ]


def mask_of(lengths: tuple[int, ...], window: int) -> torch.Tensor:
    """Booleans [queries, keys], by the definition."""
    bands = (torch.ones(length, length).tril().triu(1 - window) for length in lengths)
    mask: torch.Tensor = torch.block_diag(*bands)
    return mask.bool()


class Turn(NamedTuple):
    """A block's time on a multiprocessor, in steps."""

    multiprocessor: int
    start: int
    steps: int
    sequence: int


def dealt(blocks: Iterable[tuple[int, int]], multiprocessors: int) -> list[Turn]:
    """Each block, given by its steps and its sequence, goes to whichever falls idle first."""
    idle, turns = [(0, number) for number in range(multiprocessors)], []
    for steps, sequence in blocks:
        start, number = idle[0]
        turns.append(Turn(number, start, steps, sequence))
        heapq.heapreplace(idle, (start + steps, number))
    return turns


def schedules(lengths: tuple[int, ...], multiprocessors: int) -> dict[str, list[Turn]]:
    """The last is the kernel's own order. The others rearrange the same work."""
    sequence_of = torch.repeat_interleave(torch.tensor(lengths)).tolist()
    listed = visits(lengths, sum(lengths))

    def blocks(order: Iterable[Visit]) -> list[tuple[int, int]]:
        return [(len(visit.steps), sequence_of[visit.queries.start]) for visit in order]

    as_they_lie = blocks(sorted(listed, key=lambda visit: visit.queries.start))
    whole = [
        (sum(steps for steps, _ in tiles), sequence)
        for sequence, tiles in itertools.groupby(as_they_lie, key=lambda block: block[1])
    ]
    orders = {
        "A block for each sequence": whole,
        "A block for each tile, in the order of the tokens": as_they_lie,
        "A block for each tile, in the order of the list": blocks(listed),
    }
    return {name: dealt(order, multiprocessors) for name, order in orders.items()}


def our_tanh(x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    probes_beside(__file__).our_tanh(x, out, len(x))
    return out


@functools.cache
def loaded_bytes(case: AttentionCase) -> int:
    """By attention/flash_mma, with tiles of 64 by 64."""
    call = case.bind(stage("attention/flash_mma"))
    return trace(call, *case.make_inputs("cpu"), block_q=64, block_kv=64).global_load_bytes
