"""The memory panel of an op whose point is the size of what it keeps, and the bytes moved."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.core.views import Breakdown, Measured
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import sector_bytes, traced
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import SizeFindings
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import Topic, knob_controls


def breakdown_panel(topic: Topic, view: Breakdown) -> Panel:
    contender = topic.contender
    if contender.stage is None:
        raise InputError(
            f"fn is {contender.name}, but the memory of the {topic.family.name} family is shown "
            "for stages only: for a callable, use lab.peak_memory"
        )
    sizes = topic.family.sizes
    controls = {"size": Control(sizes.name, view.sizes, sizes.values[-1], slider=True)}
    draw = functools.partial(_draw, topic, contender.stage, view)
    controls |= knob_controls(view.knobs, view.case)
    return Panel(f"Memory of {contender.label}", draw, controls, height=3.9)


def _draw(
    topic: Topic, stage: Stage[Any], view: Breakdown, figure: Figure, size: int, **knobs: Any
) -> SizeFindings:
    contender = topic.contender
    start: Any = view.case
    case = replace(start, dtype=topic.dtype, **knobs).resized(size)

    def traffic_of(small: Case) -> int:
        with progress(f"Tracing {contender.name} ..."):
            return sector_bytes(traced(contender, small))

    gpu = speeds_for(case, contender).gpu
    bars = view.bars(case, Measured(contender.label, stage, contender.overrides, gpu, traffic_of))
    traffic = {name: traffic_of(small) for name, small in bars.traced.items()}
    left, right = figure.subplots(1, 2)
    _draw_sizes(left, contender, bars.sizes, bars.sizes_title)
    _draw_traffic(right, contender, bars.traced, traffic, bars.traffic_title)
    style.headline(figure, bars.headline)
    style.footnote(figure, bars.footnote)
    return SizeFindings(dict(bars.sizes), traffic)


def _draw_sizes(axes: Axes, contender: Contender, sizes: Mapping[str, int], title: str) -> None:
    """The first is what the others are compared with."""
    first, *others = sizes.values()
    texts = [format_bytes(first), *(f"{format_bytes(n)}\n{n / first:.1%}" for n in others)]
    colors = [style.MUTED, *[style.color_of(contender.name)] * len(others)]
    style.labelled_bars(axes, {name: n / 2**20 for name, n in sizes.items()}, texts, colors)
    axes.set(title=title, xlabel="MiB")


def _draw_traffic(
    axes: Axes,
    contender: Contender,
    cases: Mapping[str, Case],
    traffic: Mapping[str, int],
    title: str,
) -> None:
    bars: dict[str, int] = {}
    for name, case in cases.items():
        bars |= {name: traffic[name], f"least possible,\n{name}": case.least_bytes}
    texts = [format_bytes(n) for n in bars.values()]
    colors = [style.color_of(contender.name), style.FAINT] * len(cases)
    style.labelled_bars(axes, {name: n / 2**10 for name, n in bars.items()}, texts, colors)
    axes.set(title=title, xlabel="KiB of sectors requested")
