"""A token as the profiler saw it: the host's calls, the GPU's kernels, and the gaps between."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.engine.judging.family import HEADLINE, STEPS
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.timeline import Span, Timeline
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import Findings
from llmspeed_lab.widgets.panel import Panel
from llmspeed_lab.widgets.tokens import draw_limit
from llmspeed_lab.widgets.topic import topic_of

LINEAR, ATTENTION, OTHER = STEPS.kinds
KIND_COLORS = dict(zip(STEPS.kinds, style.COLORS, strict=False))
MATRICES = ("q, k, v", "out", "gate, up", "down")

_SHOWN_LAYER = 8
_CALL, _WAIT = style.INK, "#BBBBBB"
_THICKNESS = 0.7


@dataclass(frozen=True)
class TimelineFindings(Findings):
    timelines: dict[str, Timeline]


def timeline_panel(*rungs: str) -> Panel:
    """The last is the lesson's own."""
    height = 4.4 + 0.6 * len(rungs)
    return Panel(f"One token of {rungs[-1]}", functools.partial(_draw, rungs), height=height)


def layer_of(timeline: Timeline, number: int) -> list[Span]:
    """Its kernels, with the matrices named. Time starts where the layer before has ended."""
    kernels, count = timeline.kernels, len(MATRICES)
    linear = [place for place, each in enumerate(kernels) if STEPS.kind_of(each.name) == LINEAR]
    before, *own = linear[count * number - 1 : count * (number + 1)]
    names = {place: f"{kernels[place].name}: {m}" for place, m in zip(own, MATRICES, strict=True)}
    zero = kernels[before].end
    return [
        Span(names.get(place, name), start - zero, end - zero)
        for place, (name, start, end) in enumerate(kernels[before + 1 : own[-1] + 1], before + 1)
    ]


def own_parts(kernels: Sequence[Span]) -> list[Span]:
    """Of each, what lies after the end of all those before it."""
    reached = itertools.accumulate((each.end for each in kernels), max, initial=0.0)
    pairs = zip(kernels, reached, strict=False)
    return [each._replace(start=min(max(each.start, end), each.end)) for each, end in pairs]


def _draw(rungs: Sequence[str], figure: Figure) -> TimelineFindings:
    topic = topic_of(rungs[-1], None, None, None)
    dtype = topic.dtype_for_speed
    case, shown = topic.family.case(dtype), [Contender.of(registry.stage(name)) for name in rungs]
    speeds = speeds_for(case, topic.contender)
    times = speeds.measure(case, topic.ladder(dtype))  # first: a profiler leaves launches slower
    timelines = {each.name: found for each in shown if (found := speeds.timeline(each, dtype))}
    if topic.contender not in times or len(timelines) < len(rungs):
        style.note_instead(figure.subplots(), speeds.why_untimed)
        style.footnote(figure, speeds.provenance(shown))
        return TimelineFindings({})

    limit = 1e3 * times[topic.contender].peer_ms[LIMIT] / HEADLINE.new
    config = HEADLINE.config
    layer_limit = limit * torch.bfloat16.itemsize * config.layer_parameters / config.bytes_per_token
    grid = figure.add_gridspec(2, 1, height_ratios=(1.1 + 0.6 * len(rungs), 2.7))
    whole, layers = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    _draw_tokens(whole.subplots(), timelines, limit)
    lengths = [each.length for each in timelines.values()]
    are_alike = max(lengths) < 2 * min(lengths)
    plots = layers.subplots(1, len(rungs), sharex=are_alike, squeeze=False)[0]
    for axes, (name, timeline) in zip(plots, timelines.items(), strict=True):
        _draw_layer(axes, name, layer_of(timeline, _SHOWN_LAYER), layer_limit)

    style.headline(figure, "\n".join(_summary(*each, limit) for each in timelines.items()))
    style.footnote(
        figure,
        f"{speeds.provenance(shown)} One step of {HEADLINE.model} in {dtype}, under "
        "torch.profiler, which slows the host. Between its calls to CUDA, the host runs Python. "
        "Below, a bar is pale while an earlier kernel still runs, and its number is the rest.",
    )
    return TimelineFindings(timelines)


def _summary(name: str, timeline: Timeline, limit: float) -> str:
    count, length = len(timeline.kernels), timeline.length
    cost = f"which is the limit plus {rounded((length - limit) / count, 2)} µs a kernel"
    idle = f"and the GPU idles for {timeline.idle / length:.0%} of that"
    is_host_bound = timeline.idle > length / 5
    return f"{name}: {count} kernels in {length:,.0f} µs, {idle if is_host_bound else cost}"


def _draw_tokens(axes: Axes, timelines: dict[str, Timeline], limit: float) -> None:
    rows: dict[float, str] = {}
    for number, (name, timeline) in enumerate(timelines.items()):
        host, gpu = 2.4 * number, 2.4 * number + 1
        rows |= {host: f"{name}: host", gpu: "GPU"}
        waits = [_WAIT if "Synchronize" in each.name else _CALL for each in timeline.host]
        _spans(axes, host, timeline.host, waits)
        _spans(axes, gpu, timeline.gaps, [style.PALE_RED])
        _spans(axes, gpu, own_parts(timeline.kernels), [*map(_color_of, timeline.kernels)])
    draw_limit(axes, limit, f"{LIMIT}: {rounded(limit)} µs")
    axes.set_yticks(list(rows), list(rows.values()))
    longest = max(each.length for each in timelines.values())
    axes.set(xlim=(0, longest), ylim=(max(rows) + 0.6, -0.6), xlabel="one token, µs")
    axes.tick_params(axis="y", length=0)
    meanings = {"host calls CUDA": _CALL, "host waits": _WAIT, **KIND_COLORS, "gap": style.PALE_RED}
    keys = [Patch(color=color, label=text) for text, color in meanings.items()]
    axes.figure.legend(handles=keys, ncols=len(keys), loc="outside upper right", columnspacing=1.2)


def _draw_layer(axes: Axes, name: str, kernels: Sequence[Span], limit: float) -> None:
    rows, colors = range(len(kernels)), [*map(_color_of, kernels)]
    for spans, alpha in ((kernels, 0.25), (own_parts(kernels), 1)):
        lengths, starts = [each.end - each.start for each in spans], [each.start for each in spans]
        bars = axes.barh(rows, lengths, _THICKNESS, starts, color=colors, alpha=alpha)
    axes.bar_label(
        bars, [f"{length:.1f}" for length in lengths], padding=3, fontsize=8.5, bbox=style.BACKING
    )
    axes.set_yticks(rows, [each.name for each in kernels])
    draw_limit(axes, limit, f"{LIMIT}: {rounded(limit)}")
    axes.use_sticky_edges = False
    axes.set(xlabel=f"one layer of {name}: {rounded(kernels[-1].end)} µs", xmargin=0.16)
    axes.yaxis.set_inverted(True)
    axes.xaxis.grid(True)
    axes.tick_params(axis="y", length=0)


def _spans(axes: Axes, row: float, spans: Sequence[Span], colors: Sequence[str]) -> None:
    ranges = [(each.start, each.end - each.start) for each in spans]
    axes.broken_barh(ranges, (row - _THICKNESS / 2, _THICKNESS), facecolors=colors, lw=0)


def _color_of(kernel: Span) -> str:
    return KIND_COLORS[STEPS.kind_of(kernel.name)]
