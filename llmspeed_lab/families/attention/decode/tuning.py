"""The rules by which a step of decoding is cut into blocks: by query heads, and by keys."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div, round_up

_MOST_SPLITS = 256
_MOST_KEYS_PER_BLOCK = 4096  # or one long sequence among short ones would keep the GPU waiting
# What else takes time, in bytes that could be read meanwhile.
_BLOCK_BYTES = 48 * 1024  # to start and to end a block, if no other runs beside it
_MERGE_BYTES = 24 * 1024  # the second kernel, for each multiprocessor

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
    block = choose(problem, target, _query_heads(problem, target))
    return with_splits(block, problem, target)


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
    return block | {"splits": min(choices, key=lambda n: _cost(n, block, problem, target))}


def _cost(splits: int, block: Tuning, problem: DecodeProblem, target: Target) -> float:
    """A step's time, as the bytes that the memory could deliver meanwhile. Fitted on an H100."""
    heads, resident = block["query_heads"], block["resident"]
    blocks = problem.blocks_per_split(heads) * splits
    keys_at_once = max(block["warps"] // _team_warps(problem, heads), 1) * block["step"]
    block_bytes = round_up(ceil_div(problem.keys, splits), keys_at_once) * problem.token_bytes

    # Blocks on one multiprocessor share its bandwidth, and a last wave of fewer than `enough` is no
    # quicker than one of so many. Other blocks are not limited by the memory, and gain from every
    # place: those that repeat each other's loads, and those with few warps for their heads.
    is_slow = heads < problem.group or heads >= 16 * block["warps"]
    wave = target.multiprocessors * (resident if is_slow else 1)
    enough, last = wave * (1 if is_slow else 0.45 + heads / 160), blocks % wave
    as_long_as = blocks - last + (0.9 * max(last, enough) + 0.1 * wave if last else 0)

    part_bytes = blocks * min(heads, problem.group) * problem.head_dim * 4
    merging = 3 * part_bytes + target.multiprocessors * _MERGE_BYTES if splits > 1 else 0
    return as_long_as * block_bytes + blocks * _BLOCK_BYTES / resident**2 + merging


def _query_heads(problem: DecodeProblem, target: Target) -> int:
    """The whole group, unless its blocks would have too few keys to pay for so many results."""
    most_warps = 8 if target.is_hopper else 4 if target.arch >= 80 else 1  # a T4 has no cp.async
    heads = min(max(1 << (problem.group - 1).bit_length(), 8), 64)
    while heads > 8 and (
        _team_warps(problem, heads) > most_warps
        or problem.blocks_per_split(heads) * problem.keys < 12 * heads * target.multiprocessors
    ):
        heads //= 2
    return heads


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
    is_crowded = problem.blocks_per_split(heads) > target.multiprocessors
    if heads == 8 and (problem.factors or (problem.keys <= 256 and not is_crowded)):
        return plain_block(problem)
    if problem.head_dim == 256:
        return _piped_block(problem, heads, warps=4 if heads == 8 else 8, resident=1, buffer_kb=64)
    # Two short blocks hide each other's start and end. Long ones come out more even one by one.
    if heads == 64 or (heads > 8 and is_crowded and problem.keys >= 2048):
        return _piped_block(problem, heads, warps=8, resident=1, buffer_kb=64)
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
