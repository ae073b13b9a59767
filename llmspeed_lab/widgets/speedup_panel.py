"""The speedup panel: TFLOP/s beside the stage before and the vendor's library, and the roofline."""

import functools
import html
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from llmspeed_lab.bench.contest import usable_gpu
from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.bench.speeds import Field, Speeds, Untimed, speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.dtypes import ALL_DTYPES
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import extrapolate, sector_bytes, shared_wavefronts, unseen_in
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.bandwidth import draw_bandwidth
from llmspeed_lab.widgets.findings import SpeedFindings, unchecked_note
from llmspeed_lab.widgets.kernel_bytes import draw_kernel_bytes
from llmspeed_lab.widgets.page import Page, small_print
from llmspeed_lab.widgets.panel import Panel
from llmspeed_lab.widgets.roofline import INTENSITIES, draw_roofs
from llmspeed_lab.widgets.speed_lines import draw_speed_lines
from llmspeed_lab.widgets.tokens import token_speed_panel
from llmspeed_lab.widgets.topic import (
    FamilyLike,
    Measurable,
    StageLike,
    Topic,
    as_stage,
    knob_controls,
    topic_of,
)


def speedup(
    fn: Measurable,
    *,
    family: FamilyLike | None = None,
    dtype: str | torch.dtype | None = None,
    baseline: Measurable | None = None,
) -> Panel:
    """Time a stage or a callable on the GPU. Without one, show a stage's recorded times."""
    topic = topic_of(fn, family, dtype, baseline).for_timing()
    baseline_anew = topic.baseline and _anew(topic.baseline)
    topic = replace(topic, contender=_anew(topic.contender), baseline=baseline_anew)
    chosen = topic.family
    if chosen.unit is Unit.TOKENS_PER_S:
        return token_speed_panel(topic)
    controls = {"dtype": topic.dtype_control, "size": topic.size_control}
    controls |= knob_controls(chosen.speed.knobs, chosen.headline)
    draw = draw_bandwidth if chosen.unit is Unit.TB_PER_S else _draw
    title = f"Speed of {topic.label}"
    if topic.is_readers_op and not usable_gpu():
        draw_kernels = functools.partial(draw_kernel_bytes, topic.beside_reference())
        return Panel(title, draw_kernels, {"dtype": topic.dtype_control}, height=3.1)
    return Panel(title, functools.partial(draw, topic), controls, height=4.8)


def _anew(contender: Contender) -> Contender:
    """Times are remembered by contender, and what a reader's function calls may have changed."""
    return contender if contender.stage else replace(contender, fn=functools.partial(contender.fn))


def standing(stage: StageLike, *, dtype: str | None = None) -> Page:
    """One sentence on how fast a stage is, beside the vendor's library."""
    topic = topic_of(as_stage(stage), None, dtype, None)
    contender, family = topic.contender, topic.family
    cases = [family.case(topic.dtype, size) for size in family.sizes.values[-3:]]
    speeds = speeds_for(cases[-1], contender)
    found = [speeds.measure(case, [contender]) for case in cases]
    if not (times := [field[contender] for field in found if field]):
        if speeds.is_live:
            raise InputError(speeds.why_untimed)
        name = html.escape(contender.name)
        untimed = f"<p><b>{name}</b> {speeds.reason(contender).value}.</p>"
        return Page(f"The speed of {contender.name}", untimed)
    ours = times[-1]
    rate = f"{rounded(ours.rate(family.unit))} {family.unit}"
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


def _draw(topic: Topic, figure: Figure, dtype: str, size: int, **knobs: Any) -> SpeedFindings:
    family, field = topic.family, topic.field(dtype)
    case = family.case(dtype, size, **knobs)
    speeds = speeds_for(case, topic.contender)
    by_size = {each: speeds.measure(case.resized(each), field) for each in family.sizes.values}
    findings = SpeedFindings.of(topic.contender, speeds, by_size[size])
    if findings.untimed and not speeds.is_live:
        findings = replace(findings, traffic_shares=_traffic_shares(topic, speeds, case))

    left, right = figure.subplots(1, 2)
    if family.speed.rival:
        _draw_rival(left, speeds, family.speed.rival(speeds.gpu), family.sizes.values)
    if left.lines or any(by_size.values()):
        _draw_rates(left, family, field, by_size, size)
        figure.legend(loc="outside right center")
    elif speeds.is_live:
        style.note_instead(left, speeds.why_untimed)
    else:
        style.note_instead(left, "Without a GPU, lab.widgets.memory compares kernels by traffic.")
    _draw_roofline(right, speeds, case, by_size[size])
    style.headline(figure, _summary(topic, speeds, case, by_size[size], findings))
    marks_only = "" if any(by_size.values()) else "Only the baselines are drawn. "
    style.footnote(
        figure,
        f"{marks_only}{speeds.provenance(field)} TF32 is off. A stage's intensity counts the bytes "
        "that it requests. It is above the bandwidth limit if many of those hit a cache."
        + unchecked_note(case),
    )
    return findings


def _summary(
    topic: Topic, speeds: Speeds, case: Case, field: Field, findings: SpeedFindings
) -> str:
    contender = topic.contender
    if findings.untimed is Untimed.DID_NOT_FIT:
        needed = contender.allocation(case, speeds.gpu)
        memory = f" ({format_bytes(needed)})" if needed else ""
        return f"{topic.label} {findings.untimed.value}{memory}, on {case}."
    if findings.untimed:
        shares = [f"{rounded(x)}× the {name}" for name, x in findings.traffic_shares.items()]
        baseline = topic.field(case.dtype)[0].label
        by_trace = f"\nBy its trace it needs {' and '.join(shares)} of {baseline}." * bool(shares)
        return f"{topic.label} {findings.untimed.value}.{by_trace}"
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


def _traffic_shares(topic: Topic, speeds: Speeds, case: Case) -> dict[str, float]:
    """How an edited stage can be judged without a GPU."""
    field = topic.field(case.dtype)
    if len(field) < 2 or not all(each.stage for each in field):
        return {}
    counters = {"sectors": sector_bytes, "wavefronts": shared_wavefronts}
    if any(unseen_in(each, case.sample(64, 1)).uses_tma_or_wgmma for each in field):
        del counters["wavefronts"]  # most of which would be missing
    shares = {}
    for name, counter in counters.items():
        before, now = (extrapolate(counter, each, case, speeds.gpu) for each in field)
        if before:
            shares[name] = now / before
    return shares


def _draw_rival(axes: Axes, speeds: Speeds, stage: Stage[Any], sizes: Sequence[int]) -> None:
    top, family = Contender.of(stage), registry.family(stage.family)
    found = {size: speeds.measure(family.case(size=size), [top]) for size in sizes}
    rates = {size: field[top].tflops for size, field in found.items() if field}
    if rates:
        color, label = style.color_of(top.name), f"{top.name}, {family.headline.dtype}"
        axes.plot(list(rates), list(rates.values()), "o-", lw=1, color=color, label=label)


def _draw_rates(
    axes: Axes, family: Family, field: list[Contender], by_size: dict[int, Field], chosen: int
) -> None:
    draw_speed_lines(axes, family, field, by_size, chosen)
    style.size_axis(axes, list(by_size), family.sizes.axis)
    style.log_axis(axes, "TFLOP/s")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=20))
    axes.set_title(f"Speed against {family.sizes.name}")


def _draw_roofline(axes: Axes, speeds: Speeds, case: Case, field: Field) -> None:
    eight_bits = ALL_DTYPES[case.dtype].itemsize == 1
    draw_roofs(axes, speeds.experiment("ceilings"), eight_bits=eight_bits)
    best = case.flops / case.least_bytes
    axes.axvline(best, color=style.INK, ls=":", lw=1, zorder=1)
    side = "right" if best > 100 else "left"  # clear of the slope's label
    axes.annotate(
        " least traffic ", (best, 0.03), xycoords=("data", "axes fraction"), ha=side, size=8.5
    )
    for contender, measurement in field.items():
        color, rate = style.color_for(contender), measurement.tflops
        if contender.stage:
            traffic = extrapolate(sector_bytes, contender, case, speeds.gpu)
            axes.plot(case.flops / traffic, rate, "o", color=color, ms=9, mec="white")
        else:  # it stands somewhere on this line
            axes.plot((INTENSITIES[0], best), (rate, rate), color=color, ls="--", lw=1.5)
            look: dict[str, Any] = {"color": color, "size": 8.5, "textcoords": "offset points"}
            axes.annotate("traffic not counted", (INTENSITIES[0], rate), (4, 4), **look)
    axes.set_title("Roofline")
