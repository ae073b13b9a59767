"""Lesson 32: from a tile's number to its expert, by sizes that only the kernel sees."""

from collections.abc import Sequence

import torch

from llmspeed_lab.exercises import Attempt, Expected, ceil_div
from llmspeed_lab.families.gemm import expected_gemm

LAUNCHER = "apply_experts"
HINT = [
    "Number the tiles straight through: all of expert 0's, then all of expert 1's. How many does "
    "an expert with `size` rows have?",
    "Walk through the experts, and keep the row at which the present one starts. It has "
    "`ceil_div(size, SIDE) * across` tiles. If `tile` is less than that, it is one of them; if "
    "not, subtract them and go on. The sizes may be wrong, so cut each to between 0 and the rows "
    "that are left.",
    "`size = min(max(p.sizes[expert], 0), p.m - start)`. The task has `row = start + tile / "
    "across * SIDE`, `col = tile % across * SIDE`, `w_row = expert * p.n + col` and `end_row = "
    "start + size`. After the last expert, return false.",
]

SIDE = 64  # as in the starter
CHUNK = 8  # TMA wants rows of whole chunks


def apply_experts(
    attempt: Attempt, sizes: Sequence[int], n: int, k: int, claimed: Sequence[int] | None = None
) -> int:
    """One trial, in which the kernel may be told other sizes. Returns the tiles that it takes."""
    m, told = sum(sizes), list(claimed or sizes)
    a = attempt.normal(m, k, dtype=torch.float16)
    w = attempt.normal(len(sizes), n, k, dtype=torch.float16)
    out = attempt.output(m, n)
    args = a, w, torch.tensor(told, dtype=torch.int32), out, len(sizes), m, n, k
    traced = attempt.run(f"sizes {told}, m={m}, n={n}, k={k}", *args)

    # Before the values, which depend on the order of the blocks if two of them write one element.
    attempt.require(
        traced.global_store_bytes <= out.nbytes,
        f"{traced.global_store_bytes // out.element_size():,} values are stored, and out has "
        f"{out.numel():,}: tiles overlap, so the last block to store would win",
    )
    parts = [expected_gemm(rows, own.t()) for rows, own in zip(a.split([*sizes]), w, strict=True)]
    attempt.expect(out, Expected(*map(torch.cat, zip(*parts, strict=True))))

    boxes = sum(event.kind == "load" for event in traced.events)
    tiles = ceil_div(boxes, 2 * ceil_div(k, SIDE))
    budget = sum(ceil_div(size, SIDE) for size in sizes) * ceil_div(n, SIDE)
    attempt.require(
        tiles <= budget,
        f"the values are right, but take {tiles} tiles, and the budget is {budget}: an expert "
        "needs just enough to cover its own rows",
    )
    attempt.require(
        tiles == budget,
        "the values are right, but its tiles cannot be counted: as in the starter, load one box of "
        "each operand in each step of a tile",
    )
    return tiles


def trials(attempt: Attempt) -> str:
    few, some = (attempt.random.randrange(1, SIDE, 2) for _ in range(2))
    apply_experts(attempt, [SIDE, SIDE], SIDE, SIDE)
    apply_experts(attempt, [few, SIDE + some, 1], SIDE + few, SIDE + CHUNK)
    tiles = apply_experts(attempt, [0, 5, 0, 0, 2 * SIDE, 3, 0], SIDE, CHUNK)
    apply_experts(attempt, [few, 0, some, 0], CHUNK, CHUNK, claimed=[few, -7, 2**31 - 1, 9])
    return f"Right on every shape, wild sizes included, and seven experts take just {tiles} tiles."
