"""Speed in tokens per second, always beside the limit that the memory's bandwidth sets."""

import functools
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.bench.speeds import Field, Speeds, speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.family import Unit
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import SpeedFindings
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import Topic, knob_controls

_UNIT = Unit.TOKENS_PER_S


def token_speed_panel(topic: Topic) -> Panel:
    family = topic.family
    dtype = Control("dtype", topic.dtypes, topic.dtype_for_speed)
    controls = knob_controls(family.speed.knobs, family.headline) | {"dtype": dtype}
    return Panel(f"Speed of {topic.label}", functools.partial(_draw, topic), controls, height=3.9)


def draw_token_variants(stage: Stage[Any], figure: Figure) -> SpeedFindings:
    case, variants = suites.variants_of(stage)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    names = registry.family(stage.family).variants[stage.name].names
    labels = {
        each: f"{name}: {each.label.removeprefix(f'{stage.name} ')}"
        for each, name in zip(variants, names, strict=True)
    }
    style.headline(figure, f"{stage.name} on {case}")
    _draw_race(figure, speeds, field, labels, with_peers=False)
    return SpeedFindings.of(variants[0], speeds, field)


def draw_limit(axes: Axes, at: float, text: str) -> None:
    """A vertical line, named above the plot."""
    axes.axvline(at, color=style.RED, lw=1.5, zorder=1)
    place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
    axes.annotate(text, (at, 1), (0, 3), ha="center", color=style.RED, size=9, **place)


def _draw(topic: Topic, figure: Figure, dtype: str, **knobs: Any) -> SpeedFindings:
    contender, case = topic.contender, topic.family.case(dtype, None, **knobs)
    ladder, speeds = topic.ladder(dtype), speeds_for(case, contender)
    field = speeds.measure(case, ladder)
    if ours := field.get(contender):
        others = {other.name: field[other].ms for other in ladder[-2:-1] if other in field}
        others |= {peer: ms for peer, ms in ours.peer_ms.items() if peer != LIMIT}
        gains = [f"{rounded(ms / ours.ms)}× {name}" for name, ms in others.items()]
        rate = f"{topic.label} on {case}: {rounded(ours.rate(_UNIT))} {_UNIT}\n"
        summary = rate + "; ".join([f"{ours.speedup_over(LIMIT):.0%} of {LIMIT}", *gains])
    else:
        summary = f"{topic.label} on {case} {speeds.reason(contender).value}."
    style.headline(figure, summary)
    _draw_race(figure, speeds, field, {each: each.label for each in ladder}, with_peers=True)
    return SpeedFindings.of(contender, speeds, field)


def _draw_race(
    figure: Figure,
    speeds: Speeds,
    field: Field,
    labels: Mapping[Contender, str],
    *,
    with_peers: bool,
) -> None:
    if not field:
        style.note_instead(figure.subplots(), speeds.why_untimed)
        style.footnote(figure, speeds.provenance([*labels]))
        return
    last = list(field.values())[-1]
    peers = {
        peer: ms for peer, ms in reversed(last.peer_ms.items()) if with_peers and peer != LIMIT
    }
    times = peers | {labels[contender]: each.ms for contender, each in field.items()}
    colors = [style.PEER_COLOR] * len(peers) + [style.color_of(each.name) for each in field]
    rates = {name: _UNIT.rate(last.case, ms) for name, ms in times.items()}
    limit = _UNIT.rate(last.case, last.peer_ms[LIMIT])

    left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    texts = [f"{rounded(rate)}  ({rate / limit:.0%})" for rate in rates.values()]
    style.labelled_bars(left, rates, texts, colors)
    draw_limit(left, limit, f"{LIMIT}: {rounded(limit)}")
    left.set(xlabel=_UNIT, xlim=(0, 1.25 * limit))
    excess = {name: 1e3 / rate - 1e3 / limit for name, rate in rates.items()}
    style.labelled_bars(right, excess, [rounded(ms) for ms in excess.values()], colors)
    label = "ms per token above the limit"
    right.set(xlabel=label)
    if max(excess.values()) > 10 * min(excess.values()) > 0:
        style.log_axis(right, f"{label}, log scale", which="x")
        right.set_xlim(min(excess.values()) / 3, 4 * max(excess.values()))
    style.footnote(figure, f"{speeds.provenance([*labels])} {_method(last)}")


def _method(measurement: Measurement) -> str:
    bandwidth = measurement.case.least_bytes / measurement.peer_ms[LIMIT] / 1e9
    return (
        "The wall clock times the whole call, prompt included, on random weights. The limit is the "
        f"weights' bytes over the {rounded(bandwidth)} TB/s that a large read reached in that run."
    )
