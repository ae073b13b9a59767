"""Lesson 03: the maximum of each row, by a block whose warps reduce with shuffles."""

import torch

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Expected

LAUNCHER = "row_max"
HINT = [
    "A maximum is a reduction like a sum: follow `sum_by_shuffles`, with `fmaxf` for `+`. What "
    "takes the place of the 0 that a sum starts from?",
    "Reduce in three steps: each thread over its own columns, each warp by shuffles, and the "
    "block through shared memory. Start from `-INFINITY`, since 0 would beat a row of negative "
    "values. Every lane has to join the shuffles, even one that had no column, so none may return "
    "early.",
    "Loop `for (col = threadIdx.x; col < cols; col += THREADS)`. Then `top = fmaxf(top, "
    "__shfl_xor_sync(ALL_LANES, top, half))` for half = 16, 8, 4, 2, 1. Lane 0 of each warp "
    "writes to `__shared__ float of_warps[WARPS]`, and after `__syncthreads()` thread 0 stores "
    "the largest of those.",
]

THREADS, LANES = 256, 32
MOST_SHARED_BYTES = 4 * LANES  # a float for each warp of the largest block


def trials(attempt: Attempt) -> str:
    ragged = attempt.random.randrange(257, 900, 2)
    for cols, level in [(100, 0), (1, 0), (7, -1e6), (ragged, -50), (4 * THREADS, 0)]:
        rows = THREADS // LANES + 1
        x, out = level + attempt.normal(rows, cols), attempt.output(rows)
        # Each warp holds the maximum of one row, and the last column that of another.
        places = [(LANES * row + attempt.random.randrange(LANES)) % cols for row in range(rows - 1)]
        x[torch.arange(rows), [*places, cols - 1]] += 10
        run = attempt.run(f"{rows}x{cols} values around {level:g}", x, out, rows, cols)
        attempt.expect(out, Expected.exactly(x.double().amax(-1)))

    # The last trial's rows are whole sectors, so its traffic is known exactly.
    attempt.require(
        run.global_load_bytes <= x.nbytes,
        f"the values are right, but each was read {run.global_load_bytes / x.nbytes:.4g} times: "
        "give each thread its own columns",
    )
    attempt.require(
        run.global_load_sectors * SECTOR_BYTES <= x.nbytes,
        "the values are right, but the loads are not coalesced: all the lanes of a warp should "
        "load together, from neighbouring columns",
    )
    shared = run.usage.most_shared_bytes
    attempt.require(
        shared <= MOST_SHARED_BYTES,
        f"the values are right, but a block uses {shared:,} bytes of shared memory. Reduce within "
        "each warp by shuffles first, and one float for each warp is enough",
    )
    attempt.require(
        run.usage.shuffles > 0, "the values are right, but the lanes should use warp shuffles"
    )
    return "Right for negative rows too, with each value read once, and reduced by shuffles."
