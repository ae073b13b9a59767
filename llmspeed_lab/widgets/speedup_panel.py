"""The speedup panel: TFLOP/s beside the stage before and the vendor's library, and the roofline."""

import functools
import html
from dataclasses import replace
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.bench.speeds import Field, Speeds, speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.gemm.ladder import MMA, PERSISTENT
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import extrapolate, sector_bytes, shared_wavefronts, unseen_in
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.bandwidth import bandwidth_panel
from llmspeed_lab.widgets.page import Page, small_print
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.roofline import INTENSITIES, draw_roofs
from llmspeed_lab.widgets.speed_lines import draw_speed_lines
from llmspeed_lab.widgets.topic import (
    Measurable,
    StageLike,
    Topic,
    as_stage,
    size_label,
    topic_of,
)


def speedup(
    fn: Measurable,
    *,
    family: str | None = None,
    dtype: str | torch.dtype | None = None,
    baseline: StageLike | None = None,
) -> Panel:
    """Time a stage or a callable on the GPU. Without one, show a stage's recorded times."""
    topic = topic_of(fn, family, dtype, baseline)
    if topic.contender.stage is None:
        # Times are remembered by contender. A wrapper makes this a new one, since what the
        # reader's function calls may have changed.
        anew = replace(topic.contender, fn=functools.partial(topic.contender.fn))
        topic = replace(topic, contender=anew)
    if topic.is_bound_by_bandwidth:
        return bandwidth_panel(topic)
    controls = {
        "dtype": topic.dtype_control,
        "size": Control("size", suites.SIZES, suites.SIZES[-1], slider=True),
    }
    if topic.family in ("attention", "backward"):
        controls["head_dim"] = Control("head_dim", suites.HEAD_DIMS)
        controls["causal"] = Control("causal", [False, True])
    title = f"Speed of {topic.label}"
    return Panel(title, functools.partial(_draw, topic), controls, height=4.8)


def standing(stage: StageLike, *, dtype: str | None = None) -> Page:
    """One sentence on how fast a stage is, beside the vendor's library."""
    topic = topic_of(as_stage(stage), None, dtype, None)
    contender, largest = topic.contender, suites.headline(topic.family, topic.dtype)
    speeds = speeds_for(largest, contender)
    found = [speeds.measure(largest.resized(size), [contender]) for size in suites.SIZES[2:]]
    if not (times := [field[contender] for field in found if field]):
        if speeds.is_live:
            raise InputError(speeds.why_untimed)
        name = html.escape(contender.name)
        untimed = f"<p><b>{name}</b> has no recorded time, and timing it takes a GPU.</p>"
        return Page(f"The speed of {contender.name}", untimed)
    ours = times[-1]
    is_streaming = topic.is_bound_by_bandwidth
    rate = f"{rounded(ours.tb_per_s)} TB/s" if is_streaming else f"{rounded(ours.tflops)} TFLOP/s"
    sentence = (
        f"<b>{html.escape(contender.name)}</b> takes {rounded(ours.ms)} ms on {ours.case}. That is "
        f"<b>{rate}: {against_peers(ours)}</b>."
    )
    return Page(
        f"The speed of {contender.name}",
        f"<p>{sentence}</p>{small_print(speeds.provenance([contender]))}",
    )


def against_peers(measurement: Measurement) -> str:
    shares = (
        f"{rounded(100 * measurement.speedup_over(peer), 2)}% of {peer}"
        for peer in list(measurement.peer_ms)[:2]
    )
    return ", ".join(shares)


def _draw(
    topic: Topic,
    figure: Figure,
    dtype: str,
    size: int,
    head_dim: int = 64,
    causal: bool = False,
) -> None:
    case = suites.headline(topic.family, dtype).resized(size)
    if isinstance(case, AttentionCase):
        case = replace(case, head_dim=head_dim, causal=causal)
    field = topic.field(dtype)
    speeds = speeds_for(case, topic.contender)
    by_size = {each: speeds.measure(case.resized(each), field) for each in suites.SIZES}

    left, right = figure.subplots(1, 2)
    if topic.family in suites.EIGHT_BIT_FAMILIES:
        _draw_sixteen_bits(left, speeds)
    if left.lines or any(by_size.values()):
        _draw_rates(left, field, by_size, size, size_label(case))
        figure.legend(loc="outside right center")
    elif speeds.is_live:
        style.note_instead(left, speeds.why_untimed)
    else:
        style.note_instead(left, "Without a GPU, lab.widgets.memory compares kernels by traffic.")
    _draw_roofline(right, speeds, case, by_size[size])
    style.headline(figure, _summary(topic, speeds, case, by_size[size]))
    marks_only = "" if any(by_size.values()) else "What is drawn is there to compare with. "
    style.footnote(
        figure,
        f"{marks_only}{speeds.provenance(field)} TF32 is off. On the roofline a stage stands at "
        "the bytes that it requests. Where caches serve most of them, it can be above the slope.",
    )


def _summary(topic: Topic, speeds: Speeds, case: Case, field: Field) -> str:
    contender = topic.contender
    if contender not in field:
        if not speeds.is_live:
            untimed = f"{topic.label} has no recorded time, and timing it takes a GPU."
            return untimed + _traffic_beside_baseline(topic, speeds, case)
        needed = contender.allocation(case, speeds.gpu)
        memory = f" ({format_bytes(needed)})" if needed else ""
        return f"{topic.label} takes too long, or too much memory{memory}, on {case}."
    ours = field[contender]
    gains = [
        f"{rounded(other.ms / ours.ms)}× {baseline.name}"
        for baseline, other in field.items()
        if baseline != contender
    ]
    return (
        f"{topic.label} on {case}: {rounded(ours.tflops)} TFLOP/s, {rounded(ours.ms)} ms\n"
        + ", ".join([*gains, against_peers(ours)])
    )


def _traffic_beside_baseline(topic: Topic, speeds: Speeds, case: Case) -> str:
    """How an edited stage can be judged without a GPU."""
    field = topic.field(case.dtype)
    if len(field) < 2 or topic.contender.stage is None:
        return ""
    counters = {"sectors": sector_bytes, "wavefronts": shared_wavefronts}
    if any(unseen_in(each, case.sample(64, 1)).uses_tma_or_wgmma for each in field):
        del counters["wavefronts"]  # most of which would be missing
    shares = []
    for name, counter in counters.items():
        before, now = (extrapolate(counter, each, case, speeds.gpu) for each in field)
        if before:
            shares.append(f"{rounded(now / before)}× the {name}")
    return f"\nBy its trace it needs {' and '.join(shares)} of {field[0].label}."


def _draw_sixteen_bits(axes: Axes, speeds: Speeds) -> None:
    """What an 8-bit stage sets out to double."""
    top = Contender.of(PERSISTENT if speeds.gpu.is_hopper else MMA)
    found = {size: speeds.measure(suites.square(size, "fp16"), [top]) for size in suites.SIZES}
    rates = {size: field[top].tflops for size, field in found.items() if field}
    if rates:
        color, label = style.color_of(top.name), f"{top.name}, fp16"
        axes.plot(list(rates), list(rates.values()), "o-", lw=1, color=color, label=label)


def _draw_rates(
    axes: Axes, field: list[Contender], by_size: dict[int, Field], chosen: int, label: str
) -> None:
    draw_speed_lines(axes, field, by_size, chosen, lambda measurement: measurement.tflops)
    style.size_axis(axes, list(by_size), label)
    style.log_axis(axes, "TFLOP/s")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
    axes.set_title("Speed against size")


def _draw_roofline(axes: Axes, speeds: Speeds, case: Case, field: Field) -> None:
    eight_bits = case.family in suites.EIGHT_BIT_FAMILIES
    draw_roofs(axes, speeds.experiment("ceilings"), eight_bits=eight_bits)
    best = case.flops / case.least_bytes
    axes.axvline(best, color=style.INK, ls=":", lw=1, zorder=1)
    side = "right" if best > 100 else "left"  # clear of the slope's label
    axes.annotate(
        " least traffic ", (best, 0.03), xycoords=("data", "axes fraction"), ha=side, size=8.5
    )
    for contender, measurement in field.items():
        color, rate = style.color_of(contender.name), measurement.tflops
        if contender.stage:
            traffic = extrapolate(sector_bytes, contender, case, speeds.gpu)
            axes.plot(case.flops / traffic, rate, "o", color=color, ms=9, mec="white")
        else:  # it stands somewhere on this line
            axes.plot((INTENSITIES[0], best), (rate, rate), color=color, ls="--", lw=1.5)
            look: dict[str, Any] = {"color": color, "size": 8.5, "textcoords": "offset points"}
            axes.annotate("traffic not counted", (INTENSITIES[0], rate), (4, 4), **look)
    axes.set_title("Roofline")
