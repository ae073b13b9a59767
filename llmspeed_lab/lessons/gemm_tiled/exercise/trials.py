"""Lesson 12: sums over a sliding window, from a tile that the block fetches once."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error

LAUNCHER = "window_sums"
HINT = [
    "Neighbouring threads' windows overlap in all but one element. How many different elements of "
    "x does a whole block need?",
    "It needs `THREADS + WINDOW - 1`, so some threads fetch two. Copy them into shared memory, "
    "with zeros past the end of x, and wait at a barrier before anyone adds. No thread may return "
    "before that barrier.",
    "With `first = blockIdx.x * THREADS`, loop `for (j = threadIdx.x; j < NEEDED; j += THREADS)` "
    "and set `tile[j] = first + j < n ? x[first + j] : 0`. After `__syncthreads()`, add up "
    "`tile[threadIdx.x + j]` over the window, and store only if `i < n`.",
]

WINDOW = 16  # as in the starter
MOST_LOADS_PER_ELEMENT = 1.5


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(257, 1000, 2) for _ in range(2)]
    for n in [512, 1, WINDOW - 1, 129, *ragged]:
        x, out = attempt.normal(n), attempt.output(n)
        traced = attempt.run(f"n={n}", x, out, n)
        windows = torch.nn.functional.pad(x.double(), (0, WINDOW - 1)).unfold(0, WINDOW, 1)
        slack = summation_error(WINDOW) * windows.abs().sum(1)
        attempt.expect(out, Expected(windows.sum(1), slack))
        loads = traced.global_load_bytes / x.nbytes
        attempt.require(
            loads <= MOST_LOADS_PER_ELEMENT,
            f"the values are right, but an element of x is loaded {loads:.1f} times from global "
            f"memory on average, and the budget is {MOST_LOADS_PER_ELEMENT}",
        )
    return f"Right at every length, with no race, and {loads:.2f} loads for each element of x."
