"""The picture for rows/softmax: each pass that the three kernels make over one row."""

import functools
from collections import Counter, defaultdict
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.lessons.drawing.shapes import box, canvas, label
from llmspeed_lab.lessons.rows_softmax import NAME
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

# A block far smaller than a real one, so that a short row outgrows it.
SMALL_BLOCK = {"warps": 2, "vectors": 1}
BLOCK_COLS = 512
KERNELS = {3: "Three passes", 2: "Online", 1: "In registers"}
PURPOSES = {
    3: ("for the maximum", "for the sum", "to normalise"),
    2: ("for the maximum and the sum", "to normalise"),
    1: ("into registers",),
}
ROW_WIDTH, PASS_PITCH, KERNEL_GAP = 68, 3.0, 4.4


class Pass(NamedTuple):
    is_read: bool
    spans: dict[int, range]  # of columns, by block


def softmax_passes() -> Panel:
    length = Control("row length, in blocks", (1, 4, 8, 12), slider=True)
    return Panel("The passes of a softmax", _draw_passes, {"parts": length}, height=4.4)


@functools.cache
def passes_of(passes: int, parts: int) -> list[Pass]:
    """The n-th read of each element belongs to the n-th pass. The write comes last."""
    x, results = torch.zeros(1, parts * BLOCK_COLS, dtype=torch.bfloat16), []
    requests = log_requests(lambda: results.append(stage(NAME)(x, passes=passes, **SMALL_BLOCK)))
    found = []
    for tensor in (x, results[0]):
        visits: Counter[int] = Counter()
        columns: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for request in requests:
            for first in (each for each in request.elements_of(tensor) if each is not None):
                visits[first] += 1
                end = first + request.width // x.element_size()
                columns[visits[first]][request.block] += [first, end]
        for by_block in columns.values():
            spans = {block: range(min(ends), max(ends)) for block, ends in by_block.items()}
            found.append(Pass(tensor is x, spans))
    return found


def _draw_passes(figure: Figure, parts: int) -> None:
    axes, top = canvas(figure, 100, 44), -1.0
    for passes, name in KERNELS.items():
        top += KERNEL_GAP
        found = passes_of(passes, parts)
        title = f"{name}: {len(found)} transfers, at most {2 / len(found):.0%} of peak bandwidth"
        label(axes, (0, top - 1.7), title, ha="left", size=10.5)
        purposes = [f"read, {purpose}" for purpose in PURPOSES[len(found) - 1]] + ["write"]
        for each, purpose in zip(found, purposes, strict=True):
            _draw_pass(axes, top, each, parts * BLOCK_COLS)
            label(axes, (ROW_WIDTH + 1.5, top + 1.25), purpose, ha="left")
            top += PASS_PITCH

    if len(found) > 2:
        headline = f"A row of {parts} blocks is too long for a cluster: two kernels read it"
    elif parts > 1:
        headline = f"A row of {parts} blocks fits in a cluster's registers, and is read once"
    else:
        headline = "A row that fits in one block's registers is read once"
    style.headline(figure, headline)
    style.footnote(
        figure,
        f"From traces, with blocks cut down to hold {BLOCK_COLS} values. Each bar is the whole "
        "row. The least is one read and one write. No cache is assumed to serve the others.",
    )


def _draw_pass(axes: Axes, top: float, one_pass: Pass, cols: int) -> None:
    fill = style.PALE_BLUE if one_pass.is_read else style.PALE_ORANGE
    for block, span in one_pass.spans.items():
        left, width = ROW_WIDTH * span.start / cols, ROW_WIDTH * len(span) / cols
        box(axes, (left, top), (width, 2.5), fill, style.MUTED, lw=0.7)
        text = f"block {block}" if width > 8 else str(block)
        label(axes, (left + width / 2, top + 1.3), text, size=8.5)


PICTURES = {"softmax_passes": softmax_passes}
