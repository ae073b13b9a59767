"""The memory panel of a loop: the launches of one step and their traffic, counted by the tracer."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.core.views import TRACING, Steps
from llmspeed_lab.measure.traffic import sector_bytes, traced_step
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import Findings
from llmspeed_lab.widgets.panel import Panel
from llmspeed_lab.widgets.tokens import draw_limit
from llmspeed_lab.widgets.topic import Topic, knob_controls

Parts = Mapping[str, Mapping[str, float]]  # by contender, and then by kind of kernel


@dataclass(frozen=True)
class StepFindings(Findings):
    launches: dict[str, Counter[str]]  # by contender, and then by kind of kernel
    traffic: dict[str, Counter[str]]  # in bytes of sectors
    least: int


def step_traffic_panel(topic: Topic, view: Steps) -> Panel:
    controls = knob_controls(view.knobs, view.traced)
    draw = functools.partial(_draw, topic, view)
    return Panel(f"Memory of {topic.label}", draw, controls, height=3.3)


def _draw(topic: Topic, view: Steps, figure: Figure, **knobs: int) -> StepFindings:
    start: Any = view.traced
    case = replace(start, dtype=topic.dtype, **knobs)
    least = case.resized(1).least_bytes
    launches: dict[str, Counter[str]] = {}
    traffic: dict[str, Counter[str]] = {}
    for contender in topic.field(topic.dtype):
        with progress(f"Tracing {contender.name} ..."):
            step = traced_step(contender, case, view.last_kernel)
        launches[contender.label] = Counter(view.kind_of(name) for name, _ in step)
        traffic[contender.label] = Counter()
        for name, counts in step:
            traffic[contender.label][view.kind_of(name)] += sector_bytes(counts)

    left, right = figure.subplots(1, 2, sharey=True)
    _draw_parts(left, view, launches, [str(each.total()) for each in launches.values()])
    left.set_xlabel("launches per token")
    left.locator_params(axis="x", integer=True)
    in_kib = {name: {k: n / 2**10 for k, n in each.items()} for name, each in traffic.items()}
    _draw_parts(right, view, in_kib, [format_bytes(each.total()) for each in traffic.values()])
    right.set_xlabel("KiB of sectors requested per token")
    draw_limit(right, least / 2**10, f"the weights: {format_bytes(least)}")
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center")

    own_launches, own_bytes = (each[topic.contender.label].total() for each in (launches, traffic))
    style.headline(
        figure,
        f"{topic.label}: a token takes {own_launches} launches and {format_bytes(own_bytes)}, "
        f"{rounded(own_bytes / least)}× the weights",
    )
    style.footnote(figure, f"One step of {case}. {TRACING}, with the emulator's usual tiles.")
    return StepFindings(launches, traffic, least)


def _draw_parts(axes: Axes, view: Steps, parts: Parts, totals: list[str]) -> None:
    ends = [0.0] * len(parts)
    for kind, color in zip(view.kinds, style.COLORS, strict=False):
        widths = [each.get(kind, 0) for each in parts.values()]
        bars = axes.barh(list(parts), widths, 0.6, ends, color=color, label=kind)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    axes.bar_label(bars, totals, padding=4, fontsize=9)
    axes.set(xlim=(0, 1.3 * max(ends)), ylim=(len(parts) - 0.3, -0.7))
    axes.tick_params(axis="y", length=0)
