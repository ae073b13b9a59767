"""Lesson 30: an INT8 linear layer that applies its scales itself, and loads 16 bytes at a time."""

import torch
from torch import Tensor

from llmspeed_lab.exercises import FP32_EPSILON, Attempt, Expected, Run

LAUNCHER = "linear"
HINT = [
    "Which row of x and which row of w went into each accumulator? And does a dot product care in "
    "which order its terms come?",
    "An accumulator takes the scale of its row of x and of its row of w. For the loads, let a "
    "row's four lanes take 16 neighbouring bytes each. No lane then has the k that the "
    "instruction expects, but both operands are out of order in the same way.",
    "Store `sums[i] * x_scales[row] * w_scales[col]`. Step by 64, call `load_words<4>` at column "
    "`start + lane % 4 * 16`, and issue four mma: word 0 by word 0, word 1 by word 1, and so on.",
]

SIDE, STEP = 8, 64  # a warp's tile, and the values of k that its widest load covers
WIDEST_LOAD = 16
SCALE_REQUESTS = 4  # a row's and a column's, for each of a lane's two sums


def trials(attempt: Attempt) -> str:
    pick = attempt.random.randrange
    ragged = (pick(9, 24, 2), pick(25, 40, 2), STEP * pick(2, 5))
    for shape in [(SIDE, SIDE, STEP), (1, 1, STEP), ragged]:
        _linear(attempt, *shape)
    steps = 8
    traced, x, w, out = _linear(attempt, SIDE, SIDE, steps * STEP)
    requests, budget = traced.global_load_requests, 2 * steps + SCALE_REQUESTS
    attempt.require(
        requests <= budget,
        f"the values are right, but take {requests:,} loads, and the budget is {budget}: one of "
        f"each operand for every {STEP} values of k, and {SCALE_REQUESTS} for the scales",
    )
    attempt.require(
        all(load.width == WIDEST_LOAD for load in traced.loads_of(x) + traced.loads_of(w)),
        f"the values are right, but some loads of an operand are narrower than {WIDEST_LOAD} bytes",
    )
    attempt.require(
        traced.global_store_bytes == out.nbytes,
        f"the values are right, but it stored {traced.global_store_bytes:,} bytes for a result of "
        f"{out.nbytes:,}: scale each accumulator in the epilogue",
    )
    return "The epilogue applies the scales, and every load of an operand is 16 bytes wide."


def _linear(attempt: Attempt, m: int, n: int, k: int) -> tuple[Run, Tensor, Tensor, Tensor]:
    x, w = ((48 * attempt.normal(rows, k)).clamp(-128, 127).to(torch.int8) for rows in (m, n))
    x_scales, w_scales = (attempt.normal(rows).exp() / 127 for rows in (m, n))
    out = attempt.output(m, n)
    traced = attempt.run(f"m={m}, n={n}, k={k}", x, x_scales, w, w_scales, out, m, n, k)
    exact = (x.double() @ w.double().t()) * x_scales[:, None] * w_scales
    attempt.expect(out, Expected(exact, 4 * FP32_EPSILON * exact.abs()))
    return traced, x, w, out
