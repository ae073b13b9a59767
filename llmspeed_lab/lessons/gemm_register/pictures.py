"""Lesson 13: a thread's patch of outputs, where it lies in the warp's, and double buffering."""

import itertools

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.lessons.drawing.timeline import bar, time_axes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

Shape = tuple[int, int]

PATCHES = ((1, 1), (4, 4), (8, 4), (8, 8), (8, 16))
READS_TO_KEEP_UP = 32 / 128  # per cycle, an H100's SM reads 32 words and does 128 multiply-adds

LANES_M, LANES_N, VECTOR = 4, 8, 4  # as in 13_register.cu

STEPS = 4
STORE_TIME, MULTIPLY_TIME = 0.4, 3.0


def outer_product() -> Panel:
    patch = Control("patch", PATCHES, default=(8, 8))
    return Panel("One thread's work for one k", _draw_outer_product, {"patch": patch}, height=3.5)


def _draw_outer_product(figure: Figure, patch: Shape) -> None:
    rows, cols = patch
    axes, chart = figure.subplots(1, 2, width_ratios=(1.7, 1))
    axes.set(xlim=(-3.5, 16.2), ylim=(9.5, -3), aspect="equal")
    axes.set_axis_off()
    parts = (
        ((-1.5, 0), rows, 1, style.BLUE),
        ((0, -1.5), 1, cols, style.ORANGE),
        ((0, 0), rows, cols, style.PALE_GREEN),
    )
    for corner, height, width, fill in parts:
        box(axes, corner, (width, height), fill)
        grid(axes, corner, height, width)
    label(axes, (-1.8, rows / 2), f"{rows}\nof a", ha="right")
    label(axes, (0, -2.1), f"{cols} of b", ha="left")
    label(axes, (0, rows + 0.7), f"{rows}×{cols} sums, in registers", ha="left")

    _draw_reads(chart, patch)
    style.headline(
        figure, f"Reads from shared memory: {rows + cols}. Multiply-adds: {rows * cols}."
    )


def _draw_reads(axes: Axes, chosen: Shape) -> None:
    reads = {f"{m}×{n}": (m + n) / (m * n) for m, n in PATCHES}
    colors = [style.GREEN if patch == chosen else style.FAINT for patch in PATCHES]
    style.labelled_bars(axes, reads, [f"{value:.2f}" for value in reads.values()], colors)
    axes.axvline(READS_TO_KEEP_UP, color=style.INK, ls=":", lw=1)
    axes.set_xlabel("reads per multiply-add")
    axes.set_title("dotted: what an H100 can supply", size=9, color=style.MUTED)


def lane_patches() -> Panel:
    controls = {
        "patch": Control("patch", PATCHES[1:], default=PATCHES[-1]),
        "lane": Control("lane", [0, 1, 7, 8, 10, 31], default=10, slider=True),
    }
    return Panel("Which lane owns which outputs", _draw_lane_patches, controls, height=3.3)


def _draw_lane_patches(figure: Figure, patch: Shape, lane: int) -> None:
    """One cell is a 4×4 square of outputs."""
    rows, cols = LANES_M * patch[0] // VECTOR, LANES_N * patch[1] // VECTOR
    axes = canvas(figure, 35.2, 10.8)
    left, top = 3, 2.6
    lane_row, lane_col = divmod(lane, LANES_N)
    for row, col in itertools.product(range(rows), range(cols)):
        owner = row % LANES_M * LANES_N + col % LANES_N
        if owner == lane:
            box(axes, (left + col, top + row), (1, 1), style.GREEN)
        ink = "white" if owner == lane else style.MUTED
        label(axes, (left + col + 0.5, top + row + 0.5), str(owner), size=7.5, color=ink)
    for row in range(rows):
        fill = style.BLUE if row % LANES_M == lane_row else style.PALE_BLUE
        box(axes, (left - 1, top + row), (0.5, 1), fill, "white")
    for col in range(cols):
        fill = style.ORANGE if col % LANES_N == lane_col else style.PALE_ORANGE
        box(axes, (left + col, top - 1), (1, 0.5), fill, "white")
    grid(axes, (left, top), rows, cols)
    grid(axes, (left, top), rows // LANES_M, cols // LANES_N, (LANES_N, LANES_M))
    label(axes, (left - 1.6, top + rows / 2), "vectors of a", rotation=90)
    label(axes, (left, top - 1.6), "vectors of b", ha="left")
    style.headline(
        figure,
        f"A warp's {rows * VECTOR}×{cols * VECTOR} outputs, and the {patch[0]}×{patch[1]} that "
        f"belong to lane {lane}",
    )
    style.footnote(figure, "A cell is a square of 4×4 outputs, and names the lane that owns it.")


def double_buffering() -> Panel:
    fetch = Control("fetch time", [1, 2, 3, 4], default=2, slider=True)
    return Panel("Fetching during the arithmetic", _draw_buffering, {"fetch": fetch}, height=3.6)


def _draw_buffering(figure: Figure, fetch: float) -> None:
    plain, ahead = figure.subplots(2, 1)
    duration = STEPS * (fetch + STORE_TIME + MULTIPLY_TIME)
    for axes, name, overlap in ((plain, "In turn", False), (ahead, "One step ahead", True)):
        time_axes(axes, ["global memory", "the threads"], duration * 1.005)
        busy = STEPS * MULTIPLY_TIME / _draw_steps(axes, fetch, overlap=overlap)
        axes.set_title(f"{name}: multiplying for {busy:.0%} of the time")
    style.headline(figure, "The next tiles can travel while these ones are multiplied")
    style.footnote(
        figure,
        f"A model of one block, in which multiplying takes {MULTIPLY_TIME:g} units of time. Orange "
        "is the store from registers into shared memory, and a black line is a barrier.",
    )


def _draw_steps(axes: Axes, fetch: float, *, overlap: bool) -> float:
    """Returns the time at which the last step ends."""
    asked = free = 0.0
    for step in range(1, STEPS + 1):
        arrived = asked + fetch
        stored = max(arrived, free) + STORE_TIME
        free = stored + MULTIPLY_TIME
        bar(axes, 0, (asked, arrived), f"fetch {step}", style.PALE_BLUE, style.BLUE)
        bar(axes, 1, (stored - STORE_TIME, stored), "", style.PALE_ORANGE, style.ORANGE)
        bar(axes, 1, (stored, free), f"multiply {step}", style.PALE_GREEN, style.GREEN)
        axes.vlines([stored] if overlap else [stored, free], 0.5, 1.5, style.INK, lw=2)
        asked = stored if overlap else free
    return free


PICTURES = {
    "outer_product": outer_product,
    "lane_patches": lane_patches,
    "double_buffering": double_buffering,
}
