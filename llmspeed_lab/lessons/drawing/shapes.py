"""Boxes, grids and arrows on a canvas whose y axis points down, as a matrix's rows do."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from llmspeed_lab.widgets import style

Point = tuple[float, float]


def canvas(figure: Figure, width: float, height: float) -> Axes:
    """One set of bare axes with square units, from (0, 0) at the top left to (width, height)."""
    axes = figure.subplots()
    axes.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
    axes.set_axis_off()
    return axes


def box(
    axes: Axes, corner: Point, size: Point, fill: str = "none", edge: str = "none", **more: Any
) -> None:
    """`corner` is the top left (x, y), and `size` is (width, height)."""
    # Half the cost of a patch goes into the data's limits, which a canvas has no use for.
    add = (
        axes.add_patch if axes.get_autoscalex_on() or axes.get_autoscaley_on() else axes.add_artist
    )
    add(Rectangle(corner, *size, facecolor=fill, edgecolor=edge, clip_on=False, **more))


def grid(axes: Axes, corner: Point, rows: int, cols: int, cell: Point = (1, 1)) -> None:
    """The lines of a matrix, over whatever has been filled in."""
    (x, y), (width, height) = corner, cell
    across = [[(x, y + r * height), (x + cols * width, y + r * height)] for r in range(1, rows)]
    down = [[(x + c * width, y), (x + c * width, y + rows * height)] for c in range(1, cols)]
    axes.add_collection(LineCollection(across + down, colors="#00000022", linewidths=0.6, zorder=2))
    box(axes, corner, (cols * width, rows * height), edge=style.MUTED, zorder=2)


def label(axes: Axes, at: Point, text: str, **more: Any) -> None:
    """Centred on `at`, unless `ha` or `va` say otherwise."""
    axes.text(*at, text, **{"ha": "center", "va": "center", "size": 9.5, "zorder": 5, **more})


def arrow(axes: Axes, start: Point, end: Point, color: str = style.INK, **more: Any) -> None:
    look = {"arrowstyle": "-|>", "color": color, "lw": 1.2, "shrinkA": 0, "shrinkB": 0, **more}
    axes.annotate("", end, start, arrowprops=look, annotation_clip=False, zorder=4)
