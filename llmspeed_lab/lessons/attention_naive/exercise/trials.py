"""Lesson 20: a stable log-softmax, with one warp per row."""

import torch

from llmspeed_lab.exercises import FP32_EPSILON, SECTOR_BYTES, Attempt, Expected, summation_error

LAUNCHER = "log_softmax"
HINT = [
    "Subtracting one number from a whole row does not change its softmax. Which number keeps exp "
    "from overflowing? And which columns should each lane read?",
    "The result is score - max - log(sum of exp(score - max)). Let each lane go through the "
    "columns lane, lane + 32, ..., and then combine the lanes: once for the maximum, and once for "
    "the sum.",
    "After each lane's own loop, `top = fmaxf(top, __shfl_xor_sync(~0u, top, bit))` for bit = 16, "
    "8, 4, 2, 1 gives every lane the row's maximum. Do the same with `+` for the sum of "
    "`expf(scores[col] - top)`.",
]

PASSES = 3  # for the maximum, for the sum and for the result


def trials(attempt: Attempt) -> str:
    ragged = [attempt.random.randrange(33, 200, 2) for _ in range(3)]
    # A row's length, and the mean and the standard deviation of its scores.
    kinds = [(32, 0, 1), (1, 0, 1), (7, 0, 1), (ragged[0], 300, 1), (ragged[1], -300, 1)]
    for cols, level, spread in [*kinds, (ragged[2], 0, 1000), (256, 0, 1)]:
        rows = attempt.random.randrange(3, 9)
        scores, out = level + spread * attempt.normal(rows, cols), attempt.output(rows, cols)
        traced = attempt.run(f"{rows}x{cols} scores of {level} ± {spread}", scores, out, rows, cols)
        attempt.expect(out, _expected(scores))

    # The last trial's rows are whole sectors, so its traffic is known exactly.
    reads = traced.global_load_bytes / scores.nbytes
    attempt.require(
        reads <= PASSES,
        f"the values are right, but each score was read {reads:.3g} times, and {PASSES} will do: "
        "give each lane its own columns",
    )
    attempt.require(
        traced.global_load_sectors * SECTOR_BYTES <= traced.global_load_bytes,
        "the values are right, but the reads are not coalesced: neighbouring lanes should take "
        "neighbouring columns",
    )
    attempt.require(
        traced.shared_store_wavefronts == 0,
        "the values are right, but a warp's lanes need no shared memory to reduce: use shuffles",
    )
    attempt.require(
        traced.usage.shuffles > 0,
        "the values are right, but each lane does a whole row: divide it, and use shuffles",
    )
    return f"Right for huge and tiny scores too, with each read {reads:.3g} times, by shuffles."


def _expected(scores: torch.Tensor) -> Expected:
    rounding = 2 * FP32_EPSILON * scores.double().abs().amax(-1, keepdim=True)
    slack = rounding + summation_error(scores.shape[-1])
    return Expected(scores.double().log_softmax(-1), slack.expand_as(scores))
