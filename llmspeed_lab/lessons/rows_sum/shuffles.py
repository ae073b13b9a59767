"""The picture of a warp's shuffles, with eight lanes."""

import operator
from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.shapes import Point, box, canvas, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

LANE_VALUES = (3, 1, 4, 1, 5, 9, 2, 6)
REDUCTIONS: dict[str, Callable[[int, int], int]] = {"sum": operator.add, "maximum": max}
LANE_PITCH, STEP_PITCH = 2.0, 2.0


def warp_shuffles() -> Panel:
    controls = {
        "reduction": Control("find the", list(REDUCTIONS)),
        "lane": Control("follow lane", (0, 3, 6), slider=True),
    }
    return Panel("A reduction by shuffles", _draw_shuffles, controls, height=3.7)


def _draw_shuffles(figure: Figure, reduction: str, lane: int) -> None:
    lanes = range(len(LANE_VALUES))
    bits = [bit for bit in reversed(lanes) if bit.bit_count() == 1]
    axes = canvas(figure, _place(len(lanes), 0)[0], _place(0, len(bits))[1] + 0.6)
    for each in lanes:
        label(axes, (_place(each, 0)[0], 0.3), f"lane {each}", color=style.MUTED)

    values = list(LANE_VALUES)
    for step in range(len(bits) + 1):
        # The lanes that can still reach the followed one differ from it only in the bits to come.
        sources = [each for each in lanes if each ^ lane <= sum(bits[step:])]
        if step:
            bit = bits[step - 1]
            values = [REDUCTIONS[reduction](values[each], values[each ^ bit]) for each in lanes]
            _draw_exchange(axes, step, bit, sources)
        for each, value in enumerate(values):
            x, y = _place(each, step)
            fill = style.PALE_BLUE if each in sources else "white"
            box(axes, (x - 0.55, y - 0.4), (1.1, 0.8), fill, style.MUTED)
            label(axes, (x, y), str(value))
    style.headline(
        figure, f"After {len(bits)} shuffles, all {len(lanes)} lanes hold the {reduction}"
    )
    style.footnote(figure, f"Blue shows how every lane's value finds its way to lane {lane}.")


def _draw_exchange(axes: Axes, step: int, bit: int, followed: list[int]) -> None:
    label(axes, (0, _place(0, step)[1] - STEP_PITCH / 2), f"swap with lane ^ {bit}", ha="left")
    for lane in range(len(LANE_VALUES)):
        color, order = (style.BLUE, 2) if lane in followed else (style.FAINT, 1)
        for source in (lane, lane ^ bit):
            (x0, y0), (x1, y1) = _place(source, step - 1), _place(lane, step)
            axes.plot([x0, x1], [y0 + 0.4, y1 - 0.4], color=color, lw=1.3, zorder=order)


def _place(lane: int, step: int) -> Point:
    return 4.5 + lane * LANE_PITCH, 1.1 + step * STEP_PITCH
