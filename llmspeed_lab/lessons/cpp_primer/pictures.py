"""Lesson 06: where the elements of a view lie in its tensor's memory."""

import itertools
from collections.abc import Callable

import torch
from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.shapes import arrow, box, canvas, grid, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

ROWS, COLS = 4, 6
VIEWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "x": lambda x: x,
    "x.t()": lambda x: x.t(),
    "x[1:, ::2]": lambda x: x[1:, ::2],
    "x[2].expand(3, 6)": lambda x: x[2].expand(3, COLS),
}
_LEFT, _MEMORY_TOP = 0.2, 8.2


def strides() -> Panel:
    controls = {
        "view": Control("view", list(VIEWS)),
        "row": Control("row", range(3), default=1, slider=True),
        "col": Control("col", range(3), default=2, slider=True),
    }
    return Panel("A view in memory", _draw_view, controls, height=3.7)


def _draw_view(figure: Figure, view: str, row: int, col: int) -> str:
    """Each element's value is its place in memory."""
    viewed = VIEWS[view](torch.arange(ROWS * COLS).view(ROWS, COLS))
    (rows, cols), (down, across) = viewed.shape, viewed.stride()
    first, place = int(viewed[0, 0]), int(viewed[row, col])
    axes = canvas(figure, 24.4, 9.9)

    def draw(corner: tuple[float, float], number: int, fill: str) -> None:
        box(axes, corner, (1, 1), fill)
        ink = "white" if fill == style.BLUE else style.INK
        label(axes, (corner[0] + 0.5, corner[1] + 0.5), str(number), color=ink)

    for i, j in itertools.product(range(rows), range(cols)):
        fill = style.BLUE if (i, j) == (row, col) else style.PALE_BLUE
        draw((_LEFT + j, 0.9 + i), int(viewed[i, j]), fill)
    for number in range(ROWS * COLS):
        fill = style.BLUE if number == place else style.PALE_BLUE if number in viewed else "white"
        draw((_LEFT + number, _MEMORY_TOP), number, fill)
    grid(axes, (_LEFT, 0.9), rows, cols)
    grid(axes, (_LEFT, _MEMORY_TOP), 1, ROWS * COLS)
    start, end = ((_LEFT + number + 0.5, _MEMORY_TOP) for number in (first, place))
    if place != first:
        arrow(axes, start, end, style.BLUE, connectionstyle=f"arc3,rad={-2 / (place - first + 2)}")
    label(axes, (start[0], _MEMORY_TOP + 1.4), "data", family="monospace", color=style.BLUE)
    label(axes, (_LEFT + ROWS * COLS, _MEMORY_TOP + 1.4), "memory →", ha="right", color=style.MUTED)
    label(axes, (_LEFT, 0.4), view, ha="left", family="monospace")

    element = f"data[{row} * {down} + {col} * {across}] = data[{place - first}]"
    formula = f"  data[row * row_stride + col * col_stride]\n= {element}"
    label(axes, (9, 3), formula, ha="left", family="monospace", size=10.5, linespacing=1.6)
    style.headline(figure, f"{view} has the strides ({down}, {across})")
    return f"element ({row}, {col}) of {view} is {element}"


PICTURES = {"strides": strides}
