"""Lesson 31: a tile of an FP8 product, whose sums leave the tensor cores after every step."""

import torch

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.families.gemm import E4M3, STEP_K, expected_fp8

LAUNCHER = "project"
HINT = [
    "Each step of 128 values of k has scales of its own. Can they still be applied once two steps "
    "are in the same accumulator?",
    "Keep a second array, of totals. Start each step's accumulators from zero, and after the wait "
    "add them to the totals, times this step's two scales. A lane's accumulators lie in two rows, "
    "eight apart, and each row has its own scale.",
    "Declare `sums` inside the loop, and `totals` before it. For each i below 4, the scale is "
    "`p.a_scales[(row + i / 2 * 8) * p.steps + step] * p.w_scales[step]`, and `totals[j].at[i] += "
    "sums[j].at[i] * scale`. Store the totals as they are.",
]

SIDE = 64  # as in the starter
LONG_STEPS = 32  # enough for the short accumulator to lose several times the tolerance


def trials(attempt: Attempt) -> str:
    for steps in (1, attempt.random.randrange(3, 7)):
        a, w = (attempt.normal(SIDE, steps * STEP_K) for _ in range(2))
        a_scales, w_scales = (attempt.normal(rows, steps).exp() / 8 for rows in (SIDE, 1))
        _project(attempt, f"k={steps * STEP_K}, with scales that differ", a, a_scales, w, w_scales)

    a, w = (attempt.normal(SIDE, LONG_STEPS * STEP_K).abs() for _ in range(2))
    a_scales, w_scales = (torch.full((rows, LONG_STEPS), 0.25) for rows in (SIDE, 1))
    trial = f"k={LONG_STEPS * STEP_K}, with equal scales and positive values"
    _project(attempt, trial, a, a_scales, w, w_scales)
    return "Every step has its own scales, and a long sum keeps its small terms."


def _project(
    attempt: Attempt,
    trial: str,
    a: torch.Tensor,
    a_scales: torch.Tensor,
    w: torch.Tensor,
    w_scales: torch.Tensor,
) -> None:
    a, w, out = a.to(E4M3), w.to(E4M3), attempt.output(SIDE, SIDE)
    steps = a_scales.shape[1]
    attempt.run(trial, a.view(torch.uint8), a_scales, w.view(torch.uint8), w_scales, out, steps)
    attempt.expect(out, expected_fp8(a, a_scales, w, w_scales))
