"""Lesson 18: sums of rows, in equal shares of steps, with a fix-up in a fixed order."""

from collections import Counter

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error
from llmspeed_lab.multiples import ceil_div

LAUNCHER = "row_sums"
HINT = [
    "There are `rows * steps` steps in all. A segment that ends in the middle of a row has nothing "
    "to store in `out`. Which block does, and what does it lack?",
    "A block hands on by writing its 32 sums to its own part of `partials`, and then raising its "
    "own flag. The block that finishes the row goes back through the blocks before it, for as long "
    "as their shares reach into the row. For each it waits for the flag, and adds.",
    "If `end % steps != 0`: store `partials[32 * block + lane]`, `__syncwarp()`, and in lane 0 "
    "`ptx::store_release(ready[block], 1)`. Otherwise, for `other = block - 1` downwards while "
    "`share_start(other + 1, rows, steps) > row * steps`: spin on `ptx::load_acquire(ready[other])`"
    ", and add `partials[32 * other + lane]`.",
]

BLOCKS, LANES = 6, 32  # as in the starter


def trials(attempt: Attempt) -> str:
    # Whole rows; rows in two parts; rows in three or more; and one row for all.
    for rows, steps in ((BLOCKS, 2), (7, attempt.random.randint(5, 9)), (2, 10), (1, 13)):
        x, out = attempt.normal(rows, steps * LANES), attempt.output(rows)
        partials = attempt.output(BLOCKS, LANES)
        ready = attempt.output(BLOCKS, dtype=torch.int64).zero_()
        trial = f"{rows} rows of {steps} steps" if rows > 1 else f"one row of {steps} steps"
        run = attempt.run(trial, x, out, partials, ready, rows, steps)
        slack = summation_error(x.shape[1]) * x.double().abs().sum(1)
        attempt.expect(out, Expected(x.double().sum(1), slack))

        loaded = Counter(load.block for load in run.loads_of(x) for _ in load.elements)
        busiest, share = ceil_div(max(loaded.values()), LANES), ceil_div(rows * steps, BLOCKS)
        attempt.require(
            busiest <= share,
            f"the values are right, but one block takes {busiest} steps, where equal shares would "
            f"be {share} at most",
        )
        attempt.require(
            len(run.stores_to(out)) <= rows,
            "the values are right, but a row is written more than once, so its rounding depends "
            "on which block comes first",
        )
    return "Right on every shape, in equal shares, and each row is summed in a fixed order."
