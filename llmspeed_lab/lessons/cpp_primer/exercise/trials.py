"""Lesson 06: each row's range, which takes a lambda, a reference, strides and a template."""

import torch

from llmspeed_lab.exercises import Attempt, Expected

LAUNCHER = "row_ranges"
HINT = [
    "Each part is one section of the lesson. What must a lambda's brackets hold, if it is to "
    "change `range`? What must a parameter's type end in, if `widen` is to? And what does the "
    "compiler deduce `T` from?",
    "Capture by reference, and pass by reference. An element lies `row` row strides and `col` "
    "column strides from `data`. A template's argument is fixed at compile time, so the launcher "
    "needs an ordinary `if`, with one launch for each type.",
    "`for_each_in_row(x, row, [&](float value) { widen(range, value); });`, `widen(Range& range, "
    "float value)` and `data[row * row_stride + col * col_stride]`. If `is_half`, make a "
    "`View<half>` from `static_cast<const half*>(x)`, and launch with that.",
]


def trials(attempt: Attempt) -> str:
    rows, cols = attempt.random.randrange(3, 8), attempt.random.randrange(9, 20)
    for dtype in (torch.float32, torch.float16):
        x = attempt.normal(rows, cols, dtype=dtype)
        views = {"x": x, "x.t()": x.t(), "x[::2, ::3]": x[::2, ::3], "x[:, :1]": x[:, :1]}
        for name, view in views.items():
            low, high = attempt.output(len(view)), attempt.output(len(view))
            trial = f"{name}, in {str(dtype).removeprefix('torch.')} with strides {view.stride()}"
            attempt.run(trial, x, dtype == torch.float16, low, high, *view.shape, *view.stride())
            attempt.require(
                not low.isinf().all(),
                "every range is still empty, from inf to -inf: either nothing calls widen, or it "
                "changes only a copy",
            )
            attempt.expect(low, Expected.exactly(view.double().amin(1)), "low")
            attempt.expect(high, Expected.exactly(view.double().amax(1)), "high")
    return "Right for contiguous, transposed and sliced views, in float32 and in float16."
