"""The memory panel: what a call allocates, and how much traffic it causes."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.views import Breakdown, Growth
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.blind_spots import BlindSpots
from llmspeed_lab.measure.call_traffic import METHOD, CallTraffic, Uncountable, traffic_of
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.memory import memory_capacity
from llmspeed_lab.measure.traffic import shared_wavefronts
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import Allocation, MemoryFindings, Traffic
from llmspeed_lab.widgets.memory_bars import breakdown_panel
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.step_traffic import step_traffic_panel
from llmspeed_lab.widgets.topic import (
    FamilyLike,
    Measurable,
    Topic,
    describe_device,
    device_for,
    topic_of,
)

_EMULATED_SIZES = (64, 128, 256)
_LARGEST_GPU_RUN = 2048  # a stage's allocation beyond the sizes that are run is computed
_COUNTERS: dict[str, Callable[[CallTraffic], int]] = {
    "global traffic": lambda traffic: traffic.global_bytes,
    "shared wavefronts": lambda traffic: shared_wavefronts(traffic.counts),
    "bank conflicts": lambda traffic: traffic.counts.bank_conflicts,
}
# Outlined, because a stage that reaches the least lies right under this line.
_LEAST: dict[str, Any] = {
    "ls": ":",
    "color": style.INK,
    "path_effects": [withStroke(linewidth=2.6, foreground="white")],
}


class _Gauges:
    """What they find is kept for one panel only, because the reader may redefine what fn calls."""

    def __init__(self, emulated_sizes: Sequence[int]) -> None:
        self.emulated_sizes = emulated_sizes
        self.peak = functools.cache(_measure_peak)
        self.count = functools.cache(functools.partial(_count_traffic, emulated_sizes))

    def largest_run(self, device: torch.device) -> int:
        return max(self.emulated_sizes[-1], _LARGEST_GPU_RUN if device.type == "cuda" else 0)


def memory(
    fn: Measurable,
    *,
    family: FamilyLike | None = None,
    dtype: str | torch.dtype | None = None,
    baseline: Measurable | None = None,
) -> Panel:
    """Peak allocation and traced traffic against size, beside the stage before and the least."""
    topic = topic_of(fn, family, dtype, baseline).beside_reference()
    if topic.family.steps:
        return step_traffic_panel(topic, topic.family.steps)
    view = topic.family.memory
    if isinstance(view, Breakdown):
        return breakdown_panel(topic, view)
    controls = {
        "dtype": topic.dtype_control,
        "size": Control("allocate up to", [1024, 4096, 16384, 65536, 262144], 4096, slider=True),
        "counter": Control("count", list(_COUNTERS)),
    }
    if view.sizes:
        del controls["size"]
    sizes = view.sizes or _EMULATED_SIZES
    draw = functools.partial(_draw, topic, view, _Gauges(sizes))
    sketch = functools.partial(_draw, topic, view, _Gauges(sizes[:1]))
    return Panel(f"Memory of {topic.label}", draw, controls, height=4.5, sketch=sketch)


def _draw(
    topic: Topic,
    view: Growth,
    gauges: _Gauges,
    figure: Figure,
    dtype: str,
    counter: str,
    size: int | None = None,
) -> MemoryFindings:
    family, field = topic.family, topic.field(dtype)
    case, to_trace = (family.case(dtype, size, **each) for each in (view.allocated, view.traced))
    sizes = [2**power for power in range(6, size.bit_length())] if size else gauges.emulated_sizes
    left, right = figure.subplots(1, 2)
    allocation = _draw_allocation(left, family, field, case, sizes, gauges)
    traffic, on_traffic = _draw_traffic(right, topic, view, field, to_trace, counter, gauges)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center")

    device = device_for(topic.contender, case)
    style.headline(figure, f"{topic.label} {_describe(allocation, view, device)}\n{on_traffic}")
    method = (
        f"Dots are measured on {describe_device(device)}, and the lines beyond them computed. "
        "Traffic is counted by the emulator for the source as written, before any cache, with the "
        "emulator's usual tiles."
    )
    if not topic.contender.stage:
        method = f"Allocation is measured on {describe_device(device)}. {METHOD}"
    style.footnote(figure, f"{dtype}{view.note}. {method}")
    return MemoryFindings(allocation, traffic)


def _measure_peak(contender: Contender, case: Case) -> int | None:
    try:
        with progress(f"Running {contender.name} on {case} ..."):
            inputs = case.make_inputs(device_for(contender, case))
            return contender.peak_bytes(case, inputs)
    except torch.OutOfMemoryError:
        return None


def _draw_allocation(
    axes: Axes,
    family: Family,
    field: Sequence[Contender],
    case: Case,
    sizes: Sequence[int],
    gauges: _Gauges,
) -> Allocation | None:
    """Returns that of the last contender."""
    for contender in field:
        device = device_for(contender, case)
        runs = {size: case.resized(size) for size in sizes if size <= gauges.largest_run(device)}
        peaks = {size: peak for size, run in runs.items() if (peak := gauges.peak(contender, run))}
        line = dict(peaks)
        for size in sizes:
            if size not in line and (
                computed := contender.allocation(case.resized(size), target_for(device))
            ):
                line[size] = computed
        color, width = style.color_for(contender), 2 if contender is field[-1] else 4
        axes.plot(list(line), list(line.values()), color=color, lw=width, label=contender.label)
        axes.plot(list(peaks), list(peaks.values()), "o", color=color)
    least = [case.resized(size).output_bytes for size in sizes]
    axes.plot(sizes, least, label="least possible", **_LEAST)
    style.size_axis(axes, sizes[:: 1 if len(sizes) < 7 else 2], family.sizes.axis)
    if axes.dataLim.ymax > 0:
        style.bytes_axis(axes, "result and workspace")
    else:
        axes.set_yticks([0], ["0 B"])
    axes.set_title("Peak allocation")
    if not line:
        return None
    size, needed = max(line.items())
    fits = needed + case.resized(size).input_bytes <= memory_capacity(device)
    return Allocation(size, needed, case.resized(size).output_bytes, fits)


def _describe(allocation: Allocation | None, view: Growth, device: torch.device) -> str:
    if not allocation:
        return (
            "allocates nothing, or ran out of memory."
            if device.type == "cuda"
            else "allocates nothing."
        )
    amount = f"{format_bytes(allocation.needed)} at {view.size_text.format(allocation.size)}"
    if not allocation.fits:
        capacity = format_bytes(memory_capacity(device))
        return f"would need {amount}, besides its inputs: there are {capacity} here."
    if not allocation.result:
        return f"allocates {amount}, though it works in place."
    ratio = allocation.needed / allocation.result
    comparison = "just its result" if ratio < 1.005 else f"{rounded(ratio)}× its result"
    return f"allocates {amount}: {comparison}."


def _count_traffic(
    sizes: Sequence[int], contender: Contender, case: Case
) -> tuple[list[CallTraffic], BlindSpots]:
    with progress(f"Tracing {contender.name} ..."):
        return traffic_of(contender, [case.resized(size) for size in sizes])


def _draw_traffic(
    axes: Axes,
    topic: Topic,
    view: Growth,
    field: Sequence[Contender],
    case: Case,
    counter: str,
    gauges: _Gauges,
) -> tuple[Traffic | None, str]:
    """Returns what it finds, and the sentence for it."""
    family, is_global, sizes = topic.family, counter == "global traffic", gauges.emulated_sizes
    lines, left_out = {}, {}
    for contender in field:
        try:
            found, unseen = gauges.count(contender, case)
            if not (is_global or found[-1].traced):
                raise Uncountable("only a CUDA kernel's shared memory is traced")
        except Uncountable as error:
            if contender is not field[-1]:
                continue
            style.note_instead(axes, f"No traffic to show: {error}.")
            return None, f"Its {counter} cannot be counted."
        lines[contender] = [*map(_COUNTERS[counter], found)]
        left_out[contender] = unseen.left_out(of_shared_memory=not is_global)
    least = [case.resized(size).least_bytes for size in sizes]
    # A reader's function may well have a narrower result than its reference.
    floor = [size // 4 for size in least] if topic.is_readers_op else least
    if is_global and any(map(operator.lt, lines[field[-1]], floor)):
        missing = " or ".join(left_out[field[-1]]) or "work that it skips, or does by other means"
        style.note_instead(
            axes, f"It is seen to move less than {family.op} needs. Not counted: {missing}."
        )
        unknown = Traffic({}, least[-1], left_out[field[-1]])
        return unknown, f"Its traffic is unknown: a trace does not count {missing}."

    for baseline in list(lines)[:-1]:
        if is_global and not all(lines[baseline]):  # it is a view, or it works by other means
            del lines[baseline]
    for contender, values in lines.items():
        color, width = style.color_for(contender), 2 if contender is field[-1] else 4
        look = "^--" if left_out[contender] else "o-"
        axes.plot(sizes, values, look, color=color, lw=width)
    style.size_axis(axes, sizes, family.sizes.axis)
    axes.set_title(counter.capitalize() + " (dashed: a part only)" * any(left_out.values()))
    if is_global:
        axes.plot(sizes, least, **_LEAST)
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
            return f"{amount}, not counting {' or '.join(left_out[contender])}"
        is_compared = is_global and contender is field[-1]
        return amount + f", {rounded(last / least[-1])}× the least" * is_compared

    beside = "".join(f" ({other.name}: {amount_of(other)})" for other in list(lines)[:-1])
    largest = {contender.label: values[-1] for contender, values in lines.items()}
    size = view.size_text.format(sizes[-1])
    sentence = f"{counter.capitalize()} at {size}: {amount_of(field[-1])}{beside}."
    return Traffic(largest, least[-1], left_out[field[-1]]), sentence
