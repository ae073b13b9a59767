"""The rules by which a step of decoding is cut into blocks: by query heads, and by keys."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

_MOST_SPLITS = 256
_MOST_KEYS_PER_BLOCK = 4096  # or one long sequence among short ones would keep the GPU waiting

# The times by which blocks and splits are compared, in nanoseconds. They are fitted to Hopper.
_BYTES_PER_NS = 23  # a multiprocessor's share of the memory's bandwidth
_WAVE_NS = 1900  # to start a wave of blocks, and to end it
_ALONE_NS = 1000  # a block that fills its multiprocessor cannot start while the last kernel ends
_TURN_NS = 250  # of the main loop, besides its keys
_KEY_NS, _SCORE_NS = 2.2, 0.2  # for each 128 of the head dimension
_MERGE_NS = 700  # the second kernel, besides its bytes

TUNABLES = {
    "query_heads": (1, 2, 4, 8, 16, 32, 64),
    "warps": (2, 4, 8),
    "step": (16, 32, 64),
    "buffers": (0, 2, 3, 4),
    "resident": (1, 2, 3, 4, 6),
    "splits": range(1, _MOST_SPLITS + 1),
}


@dataclass(frozen=True)
class DecodeProblem:
    sizes: AttentionProblem
    factors: int = 0  # the floats that a token of an FP8 cache has; 0 for a 16-bit cache
    page_ids: torch.dtype | None = None  # of the block table, if there is one

    @property
    def head_dim(self) -> int:
        return self.sizes.head_dim

    @property
    def group(self) -> int:
        return self.sizes.heads // max(self.sizes.kv_heads, 1)

    @property
    def keys(self) -> int:
        """The most that a query sees."""
        return min(self.sizes.kv_len, self.sizes.window or self.sizes.kv_len)

    @property
    def token_bytes(self) -> int:
        """A key and a value, without their factors."""
        return self.head_dim * (2 if self.factors else 4)

    def blocks_per_split(self, heads: int) -> int:
        return self.sizes.batch * self.sizes.kv_heads * ceil_div(self.group, heads)


def tune(problem: DecodeProblem, target: Target) -> Tuning:
    choose = _hopper_block if target.is_hopper else _portable_block
    blocks = (choose(problem, target, heads) for heads in _query_heads(problem, target))
    tunings = (with_splits(block, problem, target) for block in blocks)
    return min(tunings, key=lambda tuning: _nanoseconds(tuning, problem, target))


def plain_block(problem: DecodeProblem) -> Tuning:
    """One that loads its keys straight into registers, which the widest rows fill at 16 keys."""
    warps, step, resident = (4, 16, 2) if problem.head_dim == 256 else (8, 32, 1)
    return dict(query_heads=8, warps=warps, step=step, buffers=0, resident=resident)


def with_splits(block: Tuning, problem: DecodeProblem, target: Target) -> Tuning:
    """The number of splits that should be quickest, up to a little past a full GPU."""
    blocks = max(problem.blocks_per_split(block["query_heads"]), 1)
    least = max(ceil_div(problem.keys, _MOST_KEYS_PER_BLOCK), 1)
    most = least + 3 + block["resident"] * target.multiprocessors // blocks
    choices = range(min(least, _MOST_SPLITS), min(most, _MOST_SPLITS) + 1)
    tunings = (block | {"splits": splits} for splits in choices)
    return min(tunings, key=lambda tuning: _nanoseconds(tuning, problem, target))


def _nanoseconds(tuning: Tuning, problem: DecodeProblem, target: Target) -> float:
    """A step's time. With a short cache, much of it goes to starting, computing and merging."""
    heads, resident, splits = tuning["query_heads"], tuning["resident"], tuning["splits"]
    blocks = problem.blocks_per_split(heads) * splits
    average, busiest = blocks / target.multiprocessors, ceil_div(blocks, target.multiprocessors)
    waves = ceil_div(busiest, resident)

    steps = ceil_div(problem.keys, splits * tuning["step"])
    turns = ceil_div(steps, max(tuning["warps"] // _team_warps(problem, heads), 1))
    key_ns = (_KEY_NS + _SCORE_NS * heads) * problem.head_dim / 128
    # Where there is room, a few blocks land side by side although other multiprocessors are idle.
    sharers = busiest + (0.15 * average if busiest < resident else 0)
    computing = sharers * steps * tuning["step"] * key_ns + waves * turns * _TURN_NS

    # The busiest multiprocessors get only part of the bandwidth that the others leave unused.
    # Blocks that have parts of one group find each other's keys in L2, which costs far less.
    readers = 0.7 * average + 0.3 * busiest if busiest > 1 else average
    from_memory = 0.1 + 0.9 / max(ceil_div(problem.group, heads), 1)
    reading = readers * problem.keys / splits * problem.token_bytes * from_memory / _BYTES_PER_NS

    overlapped: float = (
        computing**4 + reading**4
    ) ** 0.25  # the longer, and more if they are close
    part_bytes = average * min(heads, problem.group) * problem.head_dim * 4
    merging = _MERGE_NS + 2.5 * part_bytes / _BYTES_PER_NS if splits > 1 else 0
    return (_ALONE_NS if resident == 1 else 0) + waves * _WAVE_NS + overlapped + merging


def _query_heads(problem: DecodeProblem, target: Target) -> list[int]:
    """What a block may take, the most first. Part of a group makes more blocks, with no merging."""
    most_warps = 8 if target.is_hopper else 4 if target.arch >= 80 else 1  # a T4 has no cp.async
    useful = (heads for heads in (64, 32, 16) if heads < 2 * problem.group)
    return [*(heads for heads in useful if _team_warps(problem, heads) <= most_warps), 8]


def _portable_block(problem: DecodeProblem, target: Target, heads: int) -> Tuning:
    """A pipeline only where warps share their keys, and one that fits in 99 KB."""
    if heads == 8:
        return plain_block(problem)
    if _team_warps(problem, heads) == 1:
        return dict(query_heads=heads, warps=4, step=16, buffers=0, resident=2)
    buffer_kb = 8 if problem.factors else 16  # more keys of FP8 would not fit in the registers
    return _piped_block(problem, heads, warps=4, resident=2, buffer_kb=buffer_kb)


def _hopper_block(problem: DecodeProblem, target: Target, heads: int) -> Tuning:
    """A pipeline, whose loads stay in flight while it computes, but for FP8 or a single step."""
    blocks = problem.blocks_per_split(heads)
    is_crowded, is_whole = blocks > target.multiprocessors, heads >= problem.group
    if heads == 8 and (problem.factors or (problem.keys <= 256 and not is_crowded)):
        return plain_block(problem)
    if problem.head_dim == 256:
        return _piped_block(problem, heads, warps=4 if heads == 8 else 8, resident=1, buffer_kb=64)
    # Two short blocks hide each other's start and end. Long ones come out more even one by one.
    if heads == 64 or (heads > 8 and is_whole and is_crowded and problem.keys >= 2048):
        return _piped_block(problem, heads, warps=8, resident=1, buffer_kb=64)
    # Where the GPU is crowded with short blocks, smaller ones leave room for the next to start.
    if is_crowded and is_whole and not problem.factors:
        if heads == 32 and problem.head_dim == 64 and problem.keys <= 256:
            return _piped_block(problem, heads, warps=4, resident=3, buffer_kb=16)
        if heads == 16 and problem.head_dim == 128 and blocks <= 2 * target.multiprocessors:
            return _piped_block(problem, heads, warps=2, resident=4, buffer_kb=16)
    return _piped_block(problem, heads, warps=4, resident=2, buffer_kb=32)


def _piped_block(
    problem: DecodeProblem, heads: int, *, warps: int, resident: int, buffer_kb: int
) -> Tuning:
    team_warps = _team_warps(problem, heads)
    filling = buffer_kb * 1024 // problem.token_bytes // (warps // team_warps)
    most = 32 if team_warps == 1 or problem.head_dim == 256 else 64  # that the registers hold
    step = max(min(filling, most), 16)
    return dict(query_heads=heads, warps=warps, step=step, buffers=3, resident=resident)


def _team_warps(problem: DecodeProblem, heads: int) -> int:
    """As DecodeShape has it, in cuda/attention/decode_warp.cuh."""
    return ceil_div(heads, 8 if problem.head_dim == 256 else 16)
