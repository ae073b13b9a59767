"""Lesson 14: a narrow linear layer on tensor cores, from padded tiles."""

import torch

from llmspeed_lab.exercises import Attempt, Run
from llmspeed_lab.families.gemm import expected_gemm

LAUNCHER = "project"
HINT = [
    "One `mma_sync` takes 16 values of k, and the tiles have 64. For the second part: in which "
    "bank does each row of a tile start?",
    "Loop over k in slices of 16, as the lesson's kernel does. A row of w is a column of w.t(), "
    "so its fragment is a `wmma::matrix_b` that is `wmma::col_major`. Rows of 128 bytes all start "
    "in one bank: make a row an odd number of 16-byte chunks long.",
    "In each slice, `load_matrix_sync(a_slice, &a_tile[0][k], STRIDE)`, the same for w, and "
    "`mma_sync(sums, a_slice, w_slice, sums)`. A chunk is 8 halves, so `STRIDE = DEPTH + 8`.",
]

DEPTH, FRAGMENT = 64, 16  # as in the starter
WAVEFRONTS_PER_FRAGMENT = 4


def trials(attempt: Attempt) -> str:
    project(attempt)
    return "Right on every shape, with each fragment loaded once and no bank conflicts."


def project(attempt: Attempt) -> Run:
    """All the trials of out = a @ w.t(). Returns the last."""
    runs = []
    ragged = [tuple(attempt.random.randrange(17, 48, 2) for _ in range(2)) for _ in range(2)]
    for m, n in [(2 * FRAGMENT, 3 * FRAGMENT), (1, 1), *ragged, (FRAGMENT, FRAGMENT)]:
        a, w = (attempt.normal(rows, DEPTH, dtype=torch.float16) for rows in (m, n))
        out = attempt.output(m, n)
        traced = attempt.run(f"m={m}, n={n}", a, w, out, m, n)
        attempt.expect(out, expected_gemm(a, w.t()))
        runs.append(traced)
    # The last trial is one warp's work. Tensor cores share their operands among the lanes, so they
    # alone can do it while reading each element just once.
    fragments = 2 * DEPTH // FRAGMENT
    # The sums may leave through shared memory, a row at a time.
    budget = fragments * WAVEFRONTS_PER_FRAGMENT + FRAGMENT
    attempt.require(
        traced.global_load_bytes <= a.nbytes + w.nbytes
        and traced.shared_load_wavefronts - traced.bank_conflicts <= budget
        and traced.usage.matrix_loads <= fragments,
        "the values are right, but the operands are read more than once: load each as a fragment, "
        "from its tile, and leave the multiplying to the tensor cores",
    )
    attempt.require(
        traced.usage.mma_multiply_adds >= m * n * DEPTH,
        "the values are right, but the tensor cores did not compute them",
    )
    for run in reversed(runs):  # the simplest shape first
        attempt.require_no_conflicts(run)
    return traced
