"""Lesson 16: a linear layer whose operands go by TMA, and from shared memory straight to wgmma."""

import torch

from llmspeed_lab.exercises import Attempt, Run
from llmspeed_lab.families.gemm import expected_gemm

LAUNCHER = "project"
HINT = [
    "An mbarrier's phase ends when its arrivals have come and so have the bytes that they "
    "announced. Who arrives here, and how many bytes are on their way?",
    "The barrier needs one arrival, which announces the bytes of both tiles. One wgmma takes 16 "
    "values of k, and its result is ready only after a commit and a wait. There is only one slot, "
    "so every step completes another phase of the same barrier.",
    "Before the loads, `ptx::mbarrier_arrive_expecting(shared.arrived, 2 * sizeof(Tile))`. Load w "
    "at `left`, and wait for phase `step`. Issue the wgmma with `descriptor(0, k)` for k = 0, 16, "
    "32 and 48, then `ptx::wgmma_commit()` and `ptx::wgmma_wait<0>(sums)`.",
]

SIDE = 64  # as in the starter
CHUNK = 8  # TMA wants rows of whole chunks


def project(attempt: Attempt, m: int, n: int, k: int) -> Run:
    """One trial of out = a @ w.t()."""
    a, w = (attempt.normal(rows, k, dtype=torch.float16) for rows in (m, n))
    out = attempt.output(m, n)
    traced = attempt.run(f"m={m}, n={n}, k={k}", a, w, out, m, n, k)
    attempt.expect(out, expected_gemm(a, w.t()))
    return traced


def ragged_shape(attempt: Attempt, tile_rows: int, steps: int) -> tuple[int, int, int]:
    """A little over one tile each way, with a short last step."""
    more_rows, more_cols = (attempt.random.randrange(1, SIDE, 2) for _ in range(2))
    k = steps * SIDE - attempt.random.randrange(CHUNK, SIDE, CHUNK)
    return tile_rows + more_rows, SIDE + more_cols, k


def trials(attempt: Attempt) -> str:
    steps = 4
    for shape in [(SIDE, SIDE, SIDE), (1, 1, CHUNK), ragged_shape(attempt, SIDE, steps=3)]:
        project(attempt, *shape)
    traced = project(attempt, SIDE, SIDE, steps * SIDE)
    requests, budget = traced.global_load_requests, 2 * steps
    attempt.require(
        requests <= budget,
        f"the values are right, but take {requests:,} requests to global memory, and the budget is "
        f"{budget}: one box of each operand per step",
    )
    attempt.require(
        traced.shared_load_wavefronts == 0,
        "the values are right, but threads read shared memory: leave the tiles to wgmma",
    )
    return "Right on every shape, with at most two requests per step and no operand in a register."
