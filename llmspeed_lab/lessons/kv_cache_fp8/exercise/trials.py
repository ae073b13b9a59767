"""Lesson 41: new tokens go into an FP8 cache, each with its own scale, in one wide read."""

import torch

from llmspeed_lab.dtypes import E4M3_MAX
from llmspeed_lab.exercises import FP32_EPSILON, Attempt, Expected
from llmspeed_lab.families.attention import expected_round_trip

LAUNCHER = "append"
HINT = [
    "Which of the token's values decides its scale? A token has 128 values and a warp 32 lanes: "
    "how many should a lane load at once?",
    "Give each lane four neighbouring values. Take the largest magnitude of those four, and then "
    "of the warp. Divided by the scale, it should be `E4M3_MAX`. A row of zeros must not give 0 / "
    "0.",
    "`to_float(vector_at<4>(x + token * D + 4 * lane))` is a `Vector<float, 4>`, with its values "
    "in `.at`. The scale is `fmaxf(max_over_lanes<32>(top) / E4M3_MAX, FLT_MIN)`. The lane's two "
    "pairs go to `pairs + place * D / 2 + 2 * lane`.",
]

HEAD_DIM, CAPACITY = 128, 48


def trials(attempt: Attempt) -> str:
    pick = attempt.random.randrange
    uneven = attempt.normal(pick(9, 20), HEAD_DIM)
    uneven *= torch.logspace(-3, 3, len(uneven))[:, None]
    with_outliers = attempt.normal(pick(3, 9), HEAD_DIM)
    with_outliers[:, pick(HEAD_DIM)] = -2000
    inputs = {
        "tokens of sizes from 0.001 to 1,000": (uneven, 0),
        "tokens with an outlier of -2,000": (with_outliers, 0),
        "one more token": (attempt.normal(1, HEAD_DIM), pick(1, CAPACITY)),
        "a token of zeros": (torch.zeros(1, HEAD_DIM), CAPACITY - 1),
    }
    for trial, (x, position) in inputs.items():
        _append(attempt, trial, x.half(), position)
    return "Each token has its own scale, from one load per lane, and the rest is untouched."


def _append(attempt: Attempt, trial: str, x: torch.Tensor, position: int) -> None:
    pairs = attempt.output(CAPACITY, HEAD_DIM // 2, dtype=torch.float16)
    scales = attempt.output(CAPACITY)
    before = pairs.view(torch.uint8).clone()
    traced = attempt.run(trial, x, pairs, scales, len(x), position)

    is_new = torch.zeros(CAPACITY, dtype=torch.bool)
    is_new[position : position + len(x)] = True
    changed = (pairs.view(torch.uint8) != before).any(1) | ~scales.isnan()
    attempt.require(
        not changed[~is_new].any(),
        f"it wrote to a place that holds another token: the new ones start at {position}",
    )
    if x.any():
        best = x.double().abs().amax(1) / E4M3_MAX
        attempt.expect(scales[is_new], Expected(best, 4 * FP32_EPSILON * best), "scale")
    values = pairs.view(torch.float8_e4m3fn).float()[is_new]
    attempt.require(
        not values.isnan().any() and bool(x.any() or not values.any()),
        "the cache's bytes are not those of x / scale: 0 / 0 is NaN, so a scale must never be 0",
    )
    expected = expected_round_trip(x, symmetric=True)
    attempt.expect(values * scales[is_new, None], expected, "dequantised")

    attempt.require(
        traced.global_load_bytes <= x.nbytes,
        f"the values are right, but it read {traced.global_load_bytes:,} bytes, and x has "
        f"{x.nbytes:,}: keep the values in registers while the warp finds their scale",
    )
    attempt.require(
        traced.global_load_requests <= len(x),
        f"the values are right, but a warp loads {traced.global_load_requests / len(x):g} times "
        "for its token, where 8 bytes per lane would fetch it at once",
    )
