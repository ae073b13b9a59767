"""Rows of bars along a time axis, for pictures of who waits for whom."""

from collections.abc import Iterable, Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from llmspeed_lab.lessons.drawing.shapes import box, label
from llmspeed_lab.widgets import style

Span = tuple[float, float]  # from, to

_BAR_HEIGHT = 0.7


def covering(spans: Iterable[Span]) -> Span:
    starts, ends = zip(*spans, strict=True)
    return min(starts), max(ends)


def time_axes(axes: Axes, rows: Sequence[str], duration: float) -> None:
    """Names the rows from top to bottom. Time has no ticks, because these are models."""
    axes.set(xlim=(0, duration), ylim=(len(rows) - 0.4, -0.6), xticks=[])
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xlabel("time →", loc="right", color=style.MUTED)
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)


def bar(axes: Axes, row: int, span: Span, text: str, fill: str, edge: str) -> None:
    start, end = span
    box(axes, (start, row - _BAR_HEIGHT / 2), (end - start, _BAR_HEIGHT), fill, edge)
    label(axes, ((start + end) / 2, row), text, size=8.5)


def legend_below(axes: Axes, meanings: Mapping[str, tuple[str, str]]) -> None:
    """One row, of the fill and the edge of each kind of bar."""
    keys = [Patch(fc=fill, ec=edge, label=text) for text, (fill, edge) in meanings.items()]
    axes.legend(handles=keys, ncols=len(keys), loc="upper left", bbox_to_anchor=(0, 0))
