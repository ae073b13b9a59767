"""The rules by which a step of decoding is cut into blocks: by query heads, and by keys."""

from dataclasses import dataclass

import torch

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

_MOST_SPLITS = 256
_MOST_KEYS_PER_BLOCK = 4096  # or one long sequence among short ones would keep the GPU waiting

TUNABLES = {
    "query_heads": (1, 2, 4, 8, 16, 32, 64),
    "warps": (1, 2, 4, 8),
    "step": (16, 32, 64),
    "buffers": (0, 2, 3, 4, 5, 6),
    "resident": (1, 2, 3, 4, 6, 8),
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

    def blocks_per_split(self, heads: int) -> int:
        return self.sizes.batch * self.sizes.kv_heads * ceil_div(self.group, heads)


def tune(problem: DecodeProblem, target: Target) -> Tuning:
    return with_splits(_block_for(problem, target), problem, target)


def plain_block(problem: DecodeProblem) -> Tuning:
    # The widest rows take all of a thread's registers, and their results a T4's shared memory.
    warps, step, resident = (4, 16, 2) if problem.head_dim == 256 else (8, 32, 1)
    return dict(query_heads=8, warps=warps, step=step, buffers=0, resident=resident)


def with_splits(block: Tuning, problem: DecodeProblem, target: Target) -> Tuning:
    """Splits the keys until every multiprocessor is full, if each warp then gets a step."""
    blocks = max(problem.blocks_per_split(block["query_heads"]), 1)
    filling = block["resident"] * target.multiprocessors // blocks
    worthwhile = problem.keys // (block["warps"] * block["step"])
    splits = max(min(filling, worthwhile), ceil_div(problem.keys, _MOST_KEYS_PER_BLOCK), 1)
    return block | {"splits": min(splits, _MOST_SPLITS)}


def _block_for(problem: DecodeProblem, target: Target) -> Tuning:
    if problem.group <= 8 or problem.head_dim == 256:
        return plain_block(problem)
    if problem.group <= 16 or target.arch < 80:
        return dict(query_heads=16, warps=4, step=32, buffers=0, resident=2)
    return dict(
        query_heads=32 if problem.group <= 32 else 64, warps=4, step=32, buffers=3, resident=2
    )
