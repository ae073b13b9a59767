"""Lesson 13: a thread tile's outer product, prefetching, and what each step gains."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.families.gemm import REGISTER_STEPS, GemmCase
from llmspeed_lab.lessons.drawing.shapes import box, grid, label
from llmspeed_lab.lessons.drawing.steps import Gain, gain_pictures
from llmspeed_lab.lessons.drawing.timeline import bar, time_axes
from llmspeed_lab.lessons.gemm_register.layouts import THREAD_TILES, Shape, lane_patches, tile_nest
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

TILES = ((1, 1), *THREAD_TILES)
READS_TO_KEEP_UP = 32 / 128  # per cycle, an H100's SM reads 32 words and does 128 multiply-adds

STEPS = 4
STORE_TIME, MULTIPLY_TIME = 0.4, 3.0


def outer_product() -> Panel:
    patch = Control("thread tile", TILES, default=(8, 8))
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
    label(axes, (0, rows + 0.7), f"{rows}×{cols} accumulators, in registers", ha="left")

    _draw_reads(chart, patch)
    style.headline(
        figure, f"Reads from shared memory: {rows + cols}. Multiply-adds: {rows * cols}."
    )


def _draw_reads(axes: Axes, chosen: Shape) -> None:
    reads = {f"{m}×{n}": (m + n) / (m * n) for m, n in TILES}
    colors = [style.GREEN if patch == chosen else style.FAINT for patch in TILES]
    style.labelled_bars(axes, reads, [f"{value:.2f}" for value in reads.values()], colors)
    axes.axvline(READS_TO_KEEP_UP, color=style.INK, ls=":", lw=1)
    axes.set_xlabel("reads per multiply-add")
    axes.set_title("dotted: what an H100 can supply", size=9, color=style.MUTED)


def double_buffering() -> Panel:
    fetch = Control("fetch time", [1, 2, 3, 4], default=2, slider=True)
    return Panel("Prefetching in time", _draw_buffering, {"fetch": fetch}, height=3.6)


def _draw_buffering(figure: Figure, fetch: float) -> None:
    plain, ahead = figure.subplots(2, 1)
    duration = STEPS * (fetch + STORE_TIME + MULTIPLY_TIME)
    for axes, name, overlap in ((plain, "No prefetch", False), (ahead, "Prefetching", True)):
        time_axes(axes, ["global memory", "the threads"], duration * 1.005)
        busy = STEPS * MULTIPLY_TIME / _draw_steps(axes, fetch, overlap=overlap)
        axes.set_title(f"{name}: multiplying for {busy:.0%} of the time")
    style.headline(figure, "Prefetching overlaps the next tiles' loads with this step's arithmetic")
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


GAINS = {
    "thread_tile": Gain("Thread tiles", ("sectors loaded", "shared load requests")),
    "vectors": Gain("Vectorized loads", ("global load requests", "shared load requests")),
    "warp_tile": Gain("Warp tiles", ("bank conflicts", "wavefronts read")),
    "prefetch": Gain("Prefetching", ("sectors loaded", "barriers")),
    "read_ahead": Gain("Double-buffered registers", ("shared load requests",)),
    "wide_thread_tile": Gain("A wider thread tile", ("sectors loaded", "wavefronts read")),
}

PICTURES = {
    **gain_pictures(REGISTER_STEPS, GAINS, GemmCase(128, 256, 64, "fp32")),
    "tile_nest": tile_nest,
    "outer_product": outer_product,
    "lane_patches": lane_patches,
    "double_buffering": double_buffering,
}
