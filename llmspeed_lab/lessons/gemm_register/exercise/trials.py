"""Lesson 13: a thread tile of a low-rank matmul, as a sum of outer products."""

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.families.gemm import expected_gemm

LAUNCHER = "low_rank"
HINT = [
    "For one value of k, how many different elements of the two tiles do a thread's 16 "
    "accumulators need?",
    "Move the loop over k to the outside. Inside it, read PATCH values of each tile into two local "
    "arrays, and only then multiply every pair.",
    "For each k: `a_held[i] = a_tile[y + SIDE * i][k]` and `b_held[j] = b_tile[k][x + SIDE * j]`, "
    "and then `sums[i][j] += a_held[i] * b_held[j]` for every i and j.",
]

RANK, PATCH, TILE = 16, 4, 64  # as in the starter
LANES = 32


def trials(attempt: Attempt) -> str:
    ragged = attempt.random.randrange(65, 100, 2), attempt.random.randrange(17, 64, 2)
    for m, n in [(1, 1), ragged, ragged[::-1], (TILE, TILE)]:
        a, b, out = attempt.normal(m, RANK), attempt.normal(RANK, n), attempt.output(m, n)
        traced = attempt.run(f"m={m}, n={n}", a, b, out, m, n)
        attempt.expect(out, expected_gemm(a, b))
    # The last trial is one whole tile, so the lesson's arithmetic holds exactly.
    attempt.require(
        traced.global_load_bytes <= a.nbytes + b.nbytes,
        "the values are right, but some come from global memory more than once: read the tiles",
    )
    wavefronts, budget = traced.shared_load_wavefronts, m * n * RANK * 2 // PATCH // LANES
    attempt.require(
        wavefronts <= budget,
        f"the values are right, but reading the tiles takes {wavefronts:,} wavefronts, and the "
        f"budget is {budget:,}",
    )
    return f"Right on every shape, with {wavefronts:,} wavefronts for a whole tile."
