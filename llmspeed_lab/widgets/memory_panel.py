"""The memory panel: what a call allocates, and how much traffic it causes."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from llmspeed_lab.bench import suites
from llmspeed_lab.core.case import Case
from llmspeed_lab.emulator.tracing import Counts
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.blind_spots import BlindSpots
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.memory import memory_capacity
from llmspeed_lab.measure.traffic import sector_bytes, shared_wavefronts, traced, unseen_in
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.cache_memory import cache_memory_panel
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import (
    Measurable,
    StageLike,
    Topic,
    describe_device,
    device_for,
    size_label,
    topic_of,
)

_TRACED_SIZES = (64, 128, 256)
_LARGEST_RUN = {"cpu": 256, "cuda": 2048}  # a stage's allocation beyond these is computed
_COUNTERS: dict[str, Callable[[Counts], int]] = {
    "global traffic": sector_bytes,
    "shared wavefronts": shared_wavefronts,
    "bank conflicts": lambda c: c.bank_conflicts,
}
# Outlined, because a stage that reaches the least lies right under this line.
_LEAST: dict[str, Any] = {
    "ls": ":",
    "color": style.INK,
    "path_effects": [withStroke(linewidth=2.6, foreground="white")],
}


class Traffic(NamedTuple):
    counts: list[Counts]  # at each of the traced sizes
    unseen: BlindSpots


def memory(
    fn: Measurable,
    *,
    family: str | None = None,
    dtype: str | torch.dtype | None = None,
    baseline: StageLike | None = None,
) -> Panel:
    """Peak allocation and traced traffic against size, beside the stage before and the least."""
    topic = topic_of(fn, family, dtype, baseline)
    if topic.is_bound_by_bandwidth:
        return cache_memory_panel(topic)
    controls = {
        "dtype": topic.dtype_control,
        "size": Control("allocate up to", [1024, 4096, 16384, 65536, 262144], 4096, slider=True),
        "counter": Control("count", list(_COUNTERS)),
    }
    # Remembered for this panel only, because the reader may redefine what fn calls.
    peak, count = functools.cache(_measure_peak), functools.cache(count_traffic)
    title = f"Memory of {topic.label}"
    return Panel(title, functools.partial(_draw, topic, peak, count), controls, height=4.5)


def _draw(
    topic: Topic,
    peak: Callable[[Contender, Case], int | None],
    count: Callable[[Contender, Case], Traffic],
    figure: Figure,
    dtype: str,
    size: int,
    counter: str,
) -> None:
    case = to_trace = suites.headline(topic.family, dtype).resized(size)
    shapes = ""
    if isinstance(case, AttentionCase):
        case, to_trace = (replace(case, batch=1, heads=heads) for heads in (8, 1))
        shapes = ", head_dim 64, 8 heads on the left and one on the right"
    if case.kept_bytes:
        shapes += ". The result is the three gradients, and the forward pass counts too"
    field = topic.field(dtype)
    left, right = figure.subplots(1, 2)
    allocation = _draw_allocation(left, field, case, size, peak)
    traffic = _draw_traffic(right, field, to_trace, counter, count)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center")

    style.headline(figure, f"{topic.label} {allocation}\n{traffic}")
    style.footnote(
        figure,
        f"{dtype}{shapes}. Dots are measured on {describe_device(device_for(field[-1], case))}, "
        "and the lines beyond them computed. Traffic is counted by the emulator for the source as "
        "written, before any cache, with the emulator's usual tiles.",
    )


def _measure_peak(contender: Contender, case: Case) -> int | None:
    try:
        with progress(f"Running {contender.name} on {case} ..."):
            inputs = case.make_inputs(device_for(contender, case))
            return contender.peak_bytes(case, inputs)
    except torch.OutOfMemoryError:
        return None


def _draw_allocation(
    axes: Axes,
    field: Sequence[Contender],
    case: Case,
    largest: int,
    peak: Callable[[Contender, Case], int | None],
) -> str:
    """Returns what there is to say of the last contender."""
    sizes = [2**power for power in range(6, largest.bit_length())]
    for contender in field:
        device = device_for(contender, case)
        runs = [size for size in sizes if size <= _LARGEST_RUN[device.type]]
        peaks = {size: found for size in runs if (found := peak(contender, case.resized(size)))}
        line = dict(peaks)
        for size in sizes:
            if size not in line and (
                computed := contender.allocation(case.resized(size), target_for(device))
            ):
                line[size] = computed
        color, width = style.color_of(contender.name), 2 if contender is field[-1] else 4
        axes.plot(list(line), list(line.values()), color=color, lw=width, label=contender.label)
        axes.plot(list(peaks), list(peaks.values()), "o", color=color)
    least = [case.resized(size).output_bytes for size in sizes]
    axes.plot(sizes, least, label="least possible", **_LEAST)
    style.size_axis(axes, sizes[:: 1 if len(sizes) < 7 else 2], size_label(case))
    style.bytes_axis(axes, "result and workspace")
    axes.set_title("Peak allocation")
    return _describe_allocation(line, case, device)


def _describe_allocation(line: dict[int, int], case: Case, device: torch.device) -> str:
    if not line:
        return "has no allocation to show."
    size, needed = max(line.items())
    capacity = memory_capacity(device)
    if needed + case.resized(size).input_bytes > capacity:
        return (
            f"would need {format_bytes(needed)} at size {size:,}, besides its inputs: "
            f"there are {format_bytes(capacity)} here."
        )
    ratio = needed / case.resized(size).output_bytes
    comparison = "just its result" if ratio < 1.005 else f"{rounded(ratio)}× its result"
    return f"allocates {format_bytes(needed)} at size {size:,}: {comparison}."


def count_traffic(contender: Contender, case: Case) -> Traffic:
    cases = [case.resized(size) for size in _TRACED_SIZES]
    with progress(f"Tracing {contender.name} ..."):
        counts = [traced(contender, each) for each in cases]
        return Traffic(counts, unseen_in(contender, cases[0]))


def _draw_traffic(
    axes: Axes,
    field: Sequence[Contender],
    case: Case,
    counter: str,
    count: Callable[[Contender, Case], Traffic],
) -> str:
    is_global = counter == "global traffic"
    lines, left_out = {}, {}
    for contender in field:
        try:
            counts, unseen = count(contender, case)
        except InputError as error:
            if contender.stage:
                raise
            style.note_instead(axes, f"No traffic to show: {error}.")
            return "Only the lab's kernels, called on CPU tensors, can be traced."
        lines[contender] = [*map(_COUNTERS[counter], counts)]
        left_out[contender] = " or ".join(unseen.left_out(of_shared_memory=not is_global))
    least = [case.resized(size).least_bytes for size in _TRACED_SIZES]
    if is_global and any(map(operator.lt, lines[field[-1]], least)):
        missing = left_out[field[-1]] or "work that it skips, or does by other means"
        style.note_instead(
            axes, f"The lab's kernels in it move less than {case.op} needs. Not counted: {missing}."
        )
        return f"Its traffic is unknown: a trace does not count {missing}."

    for contender, values in lines.items():
        color, width = style.color_of(contender.name), 2 if contender is field[-1] else 4
        look = "^--" if left_out[contender] else "o-"
        axes.plot(_TRACED_SIZES, values, look, color=color, lw=width)
    style.size_axis(axes, _TRACED_SIZES, size_label(case))
    axes.set_title(counter.capitalize() + " (dashed: a part only)" * any(left_out.values()))
    if is_global:
        axes.plot(_TRACED_SIZES, least, **_LEAST)
        style.bytes_axis(axes, "bytes requested")
    else:
        axes.set_ylim(0, max(1, *(values[-1] for values in lines.values())) * 1.08)
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params(axis="y", integer=True)
        axes.set_ylabel("wavefronts")
        axes.yaxis.grid(True)

    def amount_of(contender: Contender) -> str:
        last = lines[contender][-1]
        amount = format_bytes(last) if is_global else f"{last:,}"
        if left_out[contender]:
            return f"{amount}, not counting {left_out[contender]}"
        is_compared = is_global and contender is field[-1]
        return amount + f", {rounded(last / least[-1])}× the least" * is_compared

    beside = "".join(f" ({other.name}: {amount_of(other)})" for other in field[:-1])
    return f"{counter.capitalize()} at size {_TRACED_SIZES[-1]}: {amount_of(field[-1])}{beside}."
