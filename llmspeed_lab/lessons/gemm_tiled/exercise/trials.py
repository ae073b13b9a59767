"""Lesson 12: sums over a sliding window, from a tile that the block fetches once."""

import torch

from llmspeed_lab.exercises import Attempt, Expected, summation_error

LAUNCHER = "window_sums"
HINT = (
    "The block needs THREADS + WINDOW - 1 elements, so some threads fetch two. Write zeros past "
    "the end of x, and let no thread leave before the barrier."
)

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
