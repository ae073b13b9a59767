"""Pictures for rows/sum: a chain beside a tree, and what each method writes on the way."""

import functools
from collections import Counter
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.lessons.drawing.gemm_traces import LANES
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.lessons.rows_sum import NAME
from llmspeed_lab.lessons.rows_sum.shuffles import LANE_VALUES, warp_shuffles
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Panel

THREADS = 128  # as in cuda/rows/03_sum.cu
METHODS = ("Atomics", "A tree in shared memory", "Shuffles")
PITCH, TREE_LEFT = 2.0, 24.0
STEP_HEIGHT, METHOD_GAP = 3.2, 8.0


class Step(NamedTuple):
    """The threads of a block that make one store."""

    is_global: bool
    threads: list[int]


def chain_and_tree() -> Panel:
    return Panel("A chain and a tree", _draw_chain_and_tree, height=3.7)


def reduction_writes() -> Panel:
    return Panel("What each reduction writes", _draw_writes, height=4.3)


@functools.cache
def writes_of(method: int) -> list[Step]:
    """In the order in which a block makes them."""
    steps: dict[tuple[int, int], Step] = {}
    turns: Counter[tuple[int, int]] = Counter()
    for request in log_requests(stage(NAME), torch.ones(1, 8 * THREADS), method=method):
        if request.access.endswith("store"):
            turns[request.site, request.warp] += 1
            when = request.place.line, turns[request.site, request.warp]
            step = steps.setdefault(when, Step(request.access == "global store", []))
            lanes = (lane for lane, address in enumerate(request.addresses) if address is not None)
            step.threads.extend(LANES * request.warp + lane for lane in lanes)
    return [steps[when] for when in sorted(steps)]


def _draw_chain_and_tree(figure: Figure) -> None:
    count = len(LANE_VALUES)
    axes = canvas(figure, TREE_LEFT + count * PITCH, 13.4)
    label(axes, (0.3, 0.4), f"Atomics: {count} steps", ha="left", size=10.5)
    total, depth = 0, 1.3
    for thread, value in enumerate(LANE_VALUES):
        x, y = 1 + thread * PITCH, 3.6 + thread * depth
        _draw_value(axes, (x, 2), value, "white")
        total += value
        axes.plot([x, x], [2.5, y], color=style.BLUE, lw=1.2)
        arrow(axes, (x, y), (count * PITCH + 0.8, y), style.BLUE)
        _draw_value(axes, (count * PITCH + 1.5, y), total, style.PALE_ORANGE)
    label(axes, (count * PITCH + 1.5, 2.2), "one\naddress", size=8.5, color=style.MUTED)

    halves = [count >> level for level in range(1, count.bit_length())]
    label(axes, (TREE_LEFT - 0.7, 0.4), f"A tree: {len(halves)} steps", ha="left", size=10.5)
    sums, depth = list(LANE_VALUES), 3.55
    for thread, value in enumerate(sums):
        _draw_value(axes, (TREE_LEFT + thread * PITCH, 2), value, "white")
    for level, half in enumerate(halves, start=1):
        y = 2 + level * depth
        for thread in range(half):
            sums[thread] += sums[thread + half]
            x = TREE_LEFT + thread * PITCH
            for source in (x, x + half * PITCH):
                arrow(axes, (source, y - depth + 0.5), (x, y - 0.5), style.BLUE, shrinkB=2)
            _draw_value(axes, (x, y), sums[thread], style.PALE_BLUE)
        label(axes, (TREE_LEFT + half * PITCH, y), f"half = {half}", ha="left", color=style.MUTED)
    style.headline(figure, f"{count} threads add up their partial sums. Time runs downwards")


def _draw_value(axes: Axes, centre: Point, value: int, fill: str) -> None:
    box(axes, (centre[0] - 0.7, centre[1] - 0.5), (1.4, 1), fill, style.MUTED)
    label(axes, centre, str(value))


def _draw_writes(figure: Figure) -> None:
    methods = [writes_of(method) for method in range(len(METHODS))]
    height = sum(METHOD_GAP + STEP_HEIGHT * len(steps) for steps in methods)
    axes, top = canvas(figure, THREADS + 38, height), -2.0
    for name, steps in zip(METHODS, methods, strict=True):
        top += METHOD_GAP
        writes = sum(len(step.threads) for step in steps)
        label(axes, (0, top - 2.8), f"{name}: {writes} writes", ha="left", size=10.5)
        grid(axes, (0, top), len(steps), THREADS // LANES, (LANES, STEP_HEIGHT))
        for is_global, threads in steps:
            color = style.ORANGE if is_global else style.BLUE
            for thread in threads:
                box(axes, (thread + 0.1, top + 0.3), (0.8, STEP_HEIGHT - 0.6), color)
            text = f"{len(threads)} to {'global' if is_global else 'shared'} memory"
            label(axes, (THREADS + 2, top + STEP_HEIGHT / 2), text, ha="left", size=8.5)
            top += STEP_HEIGHT
    style.headline(figure, f"Every write that a block of {THREADS} threads makes for one sum")
    style.footnote(
        figure,
        "From traces of the three kernels. Threads run from left to right, in four warps, and time "
        "runs downwards. Orange: global memory. Blue: shared memory. Shuffles write nothing.",
    )


PICTURES = {
    "chain_and_tree": chain_and_tree,
    "warp_shuffles": warp_shuffles,
    "reduction_writes": reduction_writes,
}
