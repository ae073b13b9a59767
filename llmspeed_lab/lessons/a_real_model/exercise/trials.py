"""Lesson 60: a model's norm in one kernel, which reads each row once."""

import torch

from llmspeed_lab.exercises import FP32_EPSILON, SECTOR_BYTES, Attempt, Expected, summation_error

LAUNCHER = "rms_norm"
HINT = [
    "The mean is over the whole row, and a lane has seen only a 32nd of it. And where could a "
    "lane keep what it has loaded?",
    "Add up the lanes' sums with shuffles. A lane has at most `MAX_WIDTH / LANES` columns: keep "
    "them in a local array between the two loops. Loops of a fixed length let that array live in "
    "registers.",
    "For each i below `MAX_WIDTH / LANES`, with `col = i * LANES + lane`, set `kept[i] = col < "
    "width ? x[col] : 0`. Then `squares += __shfl_xor_sync(~0u, squares, bit)` for bit = 16, 8, "
    "4, 2, 1. The second loop stores `weight[col] * kept[i] * factor`.",
]

EPS = 1e-5
MAX_WIDTH = 1024
FLOATS_PER_SECTOR = SECTOR_BYTES // 4


def trials(attempt: Attempt) -> str:
    _try(attempt, "3 rows of 576", attempt.normal(3, 576))
    _try(attempt, "rows so small that eps counts", attempt.normal(2, 64) * EPS**0.5)
    for width in (MAX_WIDTH, attempt.random.randrange(33, 999, 2), 1):
        _try(attempt, f"2 rows of {width}", attempt.normal(2, width))
    _try(attempt, "a row of zeros", torch.zeros(1, 64))
    return "Right for every width, and each row was read once and written once."


def _try(attempt: Attempt, trial: str, x: torch.Tensor) -> None:
    rows, width = x.shape
    weight, out = attempt.normal(width), attempt.output(rows, width)
    traced = attempt.run(trial, x, weight, out, rows, width, EPS)
    exact = torch.nn.functional.rms_norm(x.double(), (width,), weight.double(), EPS)
    error = summation_error(width) + 8 * FP32_EPSILON  # the root and the products round too
    attempt.expect(out, Expected(exact, error * exact.abs()))

    attempt.require(
        traced.global_store_bytes == out.nbytes,
        f"the values are right, but it stored {traced.global_store_bytes:,} bytes for a result of "
        f"{out.nbytes:,}",
    )
    if width % FLOATS_PER_SECTOR == 0:  # other rows straddle sectors, whatever the kernel does
        budget = 2 * x.numel() // FLOATS_PER_SECTOR
        attempt.require(
            traced.global_load_sectors <= budget,
            f"the values are right, but it loaded {traced.global_load_sectors:,} sectors. The "
            f"budget is {budget:,}: for each row, the row once and the weights once",
        )
    loaded = traced.elements_loaded(x)
    attempt.require(
        loaded <= x.numel(),
        f"the values are right, but it loaded {loaded:,} values of x, which has {x.numel():,}: "
        "keep each in a register",
    )
