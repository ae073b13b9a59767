"""Pictures for 72_token_fused: who loads which weights, which ops merge, and the timeline."""

import torch
from matplotlib.figure import Figure

from llmspeed_lab.core.part import PartProblem
from llmspeed_lab.engine.kernels.project import PROJECT
from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.jit.target import HOPPER, Target
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.lessons.drawing.token_timeline import timeline_panel
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.units import format_bytes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Panel

H100 = Target(torch.device("cuda"), HOPPER, 132)
# Each fused kernel, with the ops that it holds.
FUSED_KERNELS = (
    ("project", ("norm", "q, k, v")),
    ("attend", ("RoPE", "attention")),
    ("project", ("out", "add")),
    ("project", ("norm", "gate, up", "SwiGLU")),
    ("project", ("down", "add")),
)
UNFUSED_KERNELS = (1, 1, 1, 1, 1, 2, 1, 1, 1, 1)  # how many of those ops each holds
_LOOKS = {"attention": style.PALE_ORANGE} | dict.fromkeys(
    ("q, k, v", "out", "gate, up", "down"), style.PALE_BLUE
)


def weight_stream() -> Panel:
    return Panel("A GEMV's loads", _draw_weight_stream, height=4.0)


def nine_to_five() -> Panel:
    return Panel("Nine kernels become five", _draw_nine_to_five, height=2.7)


def _draw_weight_stream(figure: Figure) -> None:
    axes = canvas(figure, 100, 35)
    left, top, across, down, threads, rows = 14, 10, 7, 2.6, 4, 3
    columns, right = 2 * threads, left + 2 * threads * across
    for column in range(columns):
        x, tint = left + column * across, style.TINTS[column % threads]
        box(axes, (x, 3), (across, down), tint)
        box(axes, (x, top + rows * down), (across, rows * down), tint)
        label(axes, (x + across / 2, 1.2), f"thread {column % threads}", size=8)
    grid(axes, (left, 3), 1, columns, (across, down))
    grid(axes, (left, top), 3 * rows, columns, (across, down))
    label(axes, (left - 1.5, 3 + down / 2), "x", ha="right", weight="bold")
    label(axes, (left - 1.5, top - 1.5), "W", ha="right", weight="bold")
    for block in range(3):
        y = top + block * rows * down
        box(axes, (left, y), (columns * across, rows * down), edge=style.INK, lw=1.3, zorder=3)
        label(axes, (left - 1.5, y + rows * down / 2), f"block {block}", ha="right")
    outputs = right + 22
    box(axes, (outputs, top + rows * down), (4, rows * down), style.FAINT)
    grid(axes, (outputs, top), 3 * rows, 1, (4, down))
    label(axes, (outputs + 2, top - 1.5), "W x", weight="bold")
    text = "each thread has a part\nof each row's sum;\nthe block adds them  →"
    label(axes, (right + 11, top + 1.5 * rows * down), text, size=9)

    hidden = SHAPES["llama-3.2-1b"].hidden
    problem = PartProblem(torch.bfloat16, (("COLS", hidden), ("EPILOGUE", "RESIDUAL")))
    tuning = PROJECT.tuning(problem, H100)
    style.headline(figure, "A block takes a few whole rows, and issues all their loads at once")
    style.footnote(
        figure,
        f"A cell is one load of 16 bytes: 8 weights. For a matrix of {hidden:,} × {hidden:,}, the "
        f"real kernel has {ceil_div(hidden, tuning['rows'])} blocks of {tuning['threads']} "
        f"threads, each with {tuning['rows']} rows: {format_bytes(2 * hidden * tuning['rows'])}.",
    )


def _draw_nine_to_five(figure: Figure) -> None:
    axes = canvas(figure, 100, 21)
    ops, left, pitch = [op for _, held in FUSED_KERNELS for op in held], 12, 8
    rungs = {
        "token/graph": [("", count) for count in UNFUSED_KERNELS],
        "token/fused": [(name, len(held)) for name, held in FUSED_KERNELS],
    }
    for top, (rung, kernels) in zip((1, 11), rungs.items(), strict=True):
        label(axes, (0, top + 3), rung, ha="left", weight="bold", size=9)
        first = 0
        for name, count in kernels:
            x, width = left + first * pitch, count * pitch - 0.9
            for place, op in enumerate(ops[first : first + count]):
                start, each = x + place * width / count, width / count
                box(axes, (start, top), (each, 6), _LOOKS.get(op, style.PALE_GREEN))
                label(axes, (start + each / 2, top + 3), op, size=8)
            is_next_layers = not name and first + count == len(ops)
            box(
                axes,
                (x, top),
                (width, 6),
                edge=style.INK,
                lw=1.3,
                ls=":" if is_next_layers else "-",
            )
            label(axes, (x + width / 2, top + 8), name, color=style.MUTED, size=9)
            first += count
    style.headline(figure, "Each small op is fused into the kernel before it, or the one after")
    style.footnote(
        figure,
        "One layer; each outline is a kernel. The dotted add is a part of the next layer's first.",
    )


PICTURES = {
    "weight_stream": weight_stream,
    "nine_to_five": nine_to_five,
    "fused_timeline": lambda: timeline_panel("token/graph", "token/fused"),
}
