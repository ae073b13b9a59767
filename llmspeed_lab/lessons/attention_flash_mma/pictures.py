"""Pictures for attention/flash_mma: who holds which scores, and when the tiles arrive."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

TILE_SIDE = 16

BLOCK = 8  # fragments are made of 8x8 blocks
ROW_LANES = 4

# The timeline is a sketch: these lengths are in no unit, and were not measured.
PRODUCT_TIME, SOFTMAX_TIME = 4.0, 3.0
COPY_TIMES = {"short": 3.0, "long": 6.0}
TIMELINE_TILES = 2
TRACKS = ("copies", "tensor cores", "CUDA cores")


def warps_own_rows() -> Panel:
    return Panel("Two shapes of warp tile for the scores", _draw_shares, height=3.6)


def _draw_shares(figure: Figure) -> None:
    axes = canvas(figure, 52, 21)
    _draw_share(axes, (4, 2), 2, "As in a GEMM", "the row's maximum needs two warps")
    _draw_share(axes, (32, 2), 1, "In this kernel", "the row's maximum needs four lanes")
    style.headline(figure, "With whole rows in a warp tile, the softmax needs no other warp")


def _draw_share(axes: Axes, corner: Point, across: int, title: str, outcome: str) -> None:
    (x, y), down = corner, len(style.TINTS) // across
    width, height = TILE_SIDE / across, TILE_SIDE / down
    for warp, color in enumerate(style.TINTS):
        left, top = x + warp % across * width, y + warp // across * height
        box(axes, (left, top), (width, height), color, style.MUTED)
        label(axes, (left + width / 2, top + height / 2 + 0.4), f"warp {warp}")
    box(axes, (x, y + 0.6), (TILE_SIDE, 0.6), style.INK)
    label(axes, (x - 0.4, y + 0.9), "one row", ha="right")
    label(axes, (x + TILE_SIDE / 2, y - 1), title, weight="bold")
    label(axes, (x + TILE_SIDE / 2, y + TILE_SIDE + 1.2), outcome)


def scores_to_operand() -> Panel:
    lane = Control("lane", (0, 1, 5, 14, 31), 5, slider=True)
    return Panel("From accumulators to an A operand", _draw_handover, {"lane": lane}, height=4.6)


def _draw_handover(figure: Figure, lane: int) -> None:
    axes = canvas(figure, 44, 20)
    top, right_sums_x, operand_x = 2, BLOCK + 1, 28
    for right, lower in itertools.product(range(2), repeat=2):
        register, y = 2 * right + lower, top + lower * BLOCK
        color = style.COLORS[register]
        _draw_block(axes, (right * right_sums_x, y), lane, color, per_register=1)
        _draw_block(axes, (operand_x + right * BLOCK, y), lane, color, per_register=2)

        sums = f"{'right' if right else 'left'}.at[{2 * lower}], at[{2 * lower + 1}]"
        box(axes, (18, 11 + 2 * register), (0.7, 1.4), color)
        label(axes, (19.1, 11.7 + 2 * register), f"{sums}\n→ regs[{register}]", ha="left", size=8.5)

    label(axes, (BLOCK + 0.5, 0.7), "From QKᵀ: two 16 × 8 accumulators", weight="bold")
    label(axes, (BLOCK / 2, 19), "left: keys 0 to 7")
    label(axes, (right_sums_x + BLOCK / 2, 19), "right: keys 8 to 15")
    label(axes, (operand_x + BLOCK, 0.7), "Into PV: one 16 × 16 operand", weight="bold")
    label(axes, (operand_x + BLOCK, 19), "keys 0 to 15")
    arrow(axes, (18, 7.5), (operand_x - 1, 7.5))
    label(axes, (22.5, 6), "softmax, then\nround to 16 bits")
    style.headline(
        figure, f"Lane {lane} has the same 8 elements: in 8 FP32 registers, and then packed in 4"
    )
    style.footnote(
        figure,
        "Both sides are 16 queries by 16 keys. Each number is one element, and names the lane that "
        "holds it. Each box is a register. Grey marks the other lanes of the same rows.",
    )


def _draw_block(axes: Axes, corner: Point, followed: int, color: str, per_register: int) -> None:
    x, y = corner
    for row, col in itertools.product(range(BLOCK), range(0, BLOCK, per_register)):
        lane = row * ROW_LANES + col // 2
        if row == followed // ROW_LANES:
            fill = color if lane == followed else style.FAINT
            box(axes, (x + col, y + row), (per_register, 1), fill)
        ink = "white" if lane == followed else style.MUTED
        for element in range(col, col + per_register):
            label(axes, (x + element + 0.5, y + row + 0.55), str(lane), size=7, color=ink)
    grid(axes, corner, BLOCK, BLOCK // per_register, (per_register, 1))


class Span(NamedTuple):
    track: str
    start: float
    length: float
    name: str
    color: str


def _schedule(copy_time: float, overlap: bool) -> Iterator[tuple[list[Span], float]]:
    """The loop from barrier to barrier: a copy and the work beside it, and when both are done."""
    now = 0.0
    for tile in range(TIMELINE_TILES):
        scores = [("tensor cores", PRODUCT_TIME, f"q @ k{tile}ᵀ", style.PALE_BLUE)]
        outputs = [
            ("CUDA cores", SOFTMAX_TIME, "softmax", style.PALE_GREEN),
            ("tensor cores", PRODUCT_TIME, f"p @ v{tile}", style.PALE_ORANGE),
        ]
        halves = [
            (f"v{tile}", style.PALE_ORANGE, scores),
            (f"k{tile + 1}", style.PALE_BLUE, outputs),
        ]
        for copied, tint, work in halves:
            spans, arrival = [Span("copies", now, copy_time, copied, tint)], now + copy_time
            now = now if overlap else arrival
            for track, length, name, color in work:
                spans.append(Span(track, now, length, name, color))
                now += length
            now = max(now, arrival)
            yield spans, now


def copies_beside_products() -> Panel:
    copies = Control("a copy is", list(COPY_TIMES))
    return Panel("Prefetching K and V", _draw_timelines, {"copies": copies}, height=4.0)


def _draw_timelines(figure: Figure, copies: str) -> None:
    waiting, overlapping = figure.subplots(2, 1, sharex=True)
    _draw_timeline(waiting, COPY_TIMES[copies], overlap=False)
    _draw_timeline(overlapping, COPY_TIMES[copies], overlap=True)
    waiting.set_title("Without prefetching")
    overlapping.set(title="With prefetching, as the kernel does", xlabel="time →")
    style.headline(figure, "While one buffer is being read, the other is being filled")
    style.footnote(
        figure,
        "Two tiles of one block, as a sketch: the lengths are not measured. A dashed line is a "
        "wait and a barrier.",
    )


def _draw_timeline(axes: Axes, copy_time: float, *, overlap: bool) -> None:
    for spans, barrier in _schedule(copy_time, overlap):
        for span in spans:
            y = TRACKS.index(span.track)
            axes.barh(y, span.length, 0.8, span.start, color=span.color, ec=style.MUTED, lw=0.6)
            label(axes, (span.start + span.length / 2, y), span.name, size=8)
        axes.axvline(barrier, color=style.INK, ls="--", lw=1)
    axes.set_yticks(range(len(TRACKS)), TRACKS)
    axes.set(xticks=[], ylim=(len(TRACKS) - 0.4, -0.6))


PICTURES = {
    "warps_own_rows": warps_own_rows,
    "scores_to_operand": scores_to_operand,
    "copies_beside_products": copies_beside_products,
}
