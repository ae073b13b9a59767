"""The sweep panel: a reader's kernel at several settings of its macros, side by side."""

import functools
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.contest import usable_gpu
from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.views import Growth
from llmspeed_lab.emulator.tracing import BlockSize
from llmspeed_lab.errors import InputError, KernelError
from llmspeed_lab.jit.occupancy import check_launch
from llmspeed_lab.jit.resources import Usage
from llmspeed_lab.jit.target import default_device, parse_arch, target_for
from llmspeed_lab.measure.call_traffic import CallTraffic, Uncountable, traffic_of
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.op import OpCase
from llmspeed_lab.measure.resources import NoCompilerError, report_for
from llmspeed_lab.measure.traffic import shared_wavefronts
from llmspeed_lab.own.module import Module
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.correctness_panel import verdict_on
from llmspeed_lab.widgets.findings import unchecked_note
from llmspeed_lab.widgets.panel import Panel
from llmspeed_lab.widgets.sweep_variants import Source, Sweep, build_all, settings_of
from llmspeed_lab.widgets.topic import FamilyLike, Topic, topic_of

_TRACED_SIZE = 128  # for one of the lab's families
_WITHOUT_NVCC = (
    "Registers can lower it, and only nvcc knows them. That needs no GPU: on Linux, install the "
    "lab's `cuda` extra."
)


@dataclass(frozen=True)
class Variant:
    fault: str = ""  # why it has no figures: it does not build, or does not run, or is wrong
    traffic: CallTraffic | None = None
    usage: Usage | None = None  # of the kernel with the most registers, if there is nvcc to say
    ms: float | None = None  # on a GPU


class Variants(dict[str, Variant]):
    """By label."""

    def __str__(self) -> str:
        faulty = [label for label, each in self.items() if each.fault]
        return f"{len(self)} variants" + f", of which {'; '.join(faulty)} failed" * bool(faulty)


# The length of a variant's bar and its text, if it has that figure.
Column = Callable[[Variant], tuple[float, str] | None]


def sweep(
    source: Source,
    defines: Sweep,
    call: Callable[..., Any],
    *,
    family: FamilyLike | None = None,
    dtype: str | torch.dtype | None = None,
    arch: str | int | None = None,
) -> Panel:
    """Build `source` with each setting of `defines`, check it, and show its traffic and resources.

    With a GPU the variants are timed too. `source` is CUDA text, a `Path` or a compiled module.
    `defines` is a dict of lists, for every combination, or a list of dicts. `call(module, *inputs)`
    computes the op of `family` with one variant. The resources are for `arch`. Registers take nvcc.
    """
    if not callable(call):
        raise InputError(f"call is a {type(call).__name__}, but must be call(module, *inputs)")
    number = parse_arch(target_for(default_device()).arch if arch is None else arch)
    builds = build_all(source, settings_of(defines))
    modules = {each.label: each.module for each in builds if each.module}
    contenders = {
        label: Contender(label, functools.partial(call, each)) for label, each in modules.items()
    }
    topic = topic_of(next(iter(contenders.values())).fn, family, dtype, None).for_timing()
    traced, timed = _case_to_trace(topic), topic.family.case(topic.dtype, topic.size_control.start)

    variants = Variants({each.label: Variant(str(each.error or "")) for each in builds})
    for label, contender in contenders.items():
        with progress(f"Checking {label} ..."):
            variants[label] = _examined(replace(topic, contender=contender), traced)
    right = [contender for label, contender in contenders.items() if not variants[label].fault]
    speeds = speeds_for()
    for contender, measurement in speeds.measure(timed, right).items():
        variants[contender.name] = replace(variants[contender.name], ms=measurement.ms)

    notes = [f"Traffic is that of {traced}, for the source as written, before any cache."]
    try:
        for name in (contender.name for contender in right):
            variants[name] = replace(variants[name], usage=_usage_of(modules[name], number))
        notes.append(f"Registers and occupancy are for sm_{number}.")
    except NoCompilerError:
        allowed = f"Occupancy is what the threads and shared memory allow on sm_{number}."
        notes += [allowed, _WITHOUT_NVCC]
    on_time = f"Times are of {timed}. {speeds.provenance()}{unchecked_note(traced)}"
    notes.append(on_time if usable_gpu() else "Timing takes a GPU.")

    macros = dict.fromkeys(name for each in builds for name in each.defines)
    title = f"{topic.family.op} by {', '.join(macros)}"
    draw = functools.partial(_draw, title, variants, " ".join(notes), number)
    return Panel(title, draw, height=1.8 + 0.56 * len(variants))


def _case_to_trace(topic: Topic) -> Case:
    view = topic.family.memory
    if not isinstance(view, Growth):
        return topic.family.case(topic.dtype).sample(_TRACED_SIZE, 1)
    size = view.sizes[-2:][0] if view.sizes else _TRACED_SIZE
    return topic.family.case(topic.dtype, size, **view.traced)


def _examined(topic: Topic, case: Case) -> Variant:
    """On the emulator first, where a bad access does no harm."""
    try:
        try:
            (traffic,), _ = traffic_of(topic.contender, [case])
        except Uncountable:
            traffic = None
        if not (isinstance(case, OpCase) and case.outline.is_random):
            verdict = verdict_on(topic, topic.family.checks.shapes[0], topic.dtype)
            if not verdict.passed:
                return Variant(f"{verdict}, on {verdict.case}")
    except KernelError as error:
        return Variant(str(error))
    return Variant(traffic=traffic)


def _usage_of(module: Module, arch: int) -> Usage | None:
    launched = (each for each in report_for(module, arch).usages if each.threads is not None)
    return max(launched, key=lambda each: each.resources.registers, default=None)


def _time(variant: Variant) -> tuple[float, str] | None:
    return (variant.ms, f"{rounded(variant.ms)} ms") if variant.ms else None


def _global_memory(variant: Variant) -> tuple[float, str] | None:
    if not (traffic := variant.traffic):
        return None
    requests = traffic.counts.global_load_requests + traffic.counts.global_store_requests
    return traffic.global_bytes, f"{format_bytes(traffic.global_bytes)}\n{requests:,} requests"


def _shared_memory(variant: Variant) -> tuple[float, str] | None:
    if not variant.traffic or not (wavefronts := shared_wavefronts(variant.traffic.counts)):
        return None
    conflicts = variant.traffic.counts.bank_conflicts
    return wavefronts, f"{wavefronts:,}" + f"\n{conflicts / wavefronts:.0%} conflicts" * bool(
        conflicts
    )


def _occupancy(arch: int, variant: Variant) -> tuple[float, str] | None:
    if usage := variant.usage:
        share, needs = 0 if usage.why_not(arch) else usage.check(arch).occupancy, usage.resources
        block = BlockSize(usage.threads or 1, needs.static_shared_bytes, usage.dynamic_shared_bytes)
        resident, registers = f"{share:.0%}", f", {needs.registers} registers"
        registers += f", {needs.spilled_bytes:,} B spilled" * bool(needs.spilled_bytes)
    elif variant.traffic and variant.traffic.blocks:
        share, block = min((_most_occupancy(each, arch), each) for each in variant.traffic.blocks)
        resident, registers = f"up to {share:.0%}", ""
    else:
        return None
    return share, f"{resident if share else 'cannot launch'}{registers}\n{_described(block)}"


def _most_occupancy(block: BlockSize, arch: int) -> float:
    shared_bytes = block.static_shared_bytes + block.dynamic_shared_bytes
    return check_launch(0, block.threads, shared_bytes, arch).occupancy


def _described(block: BlockSize) -> str:
    kinds = {"static": block.static_shared_bytes, "dynamic": block.dynamic_shared_bytes}
    used = [f"{format_bytes(size)} {kind}" for kind, size in kinds.items() if size]
    return f"{block.threads:,} threads\n{' + '.join(used) or 'no'} shared"


def _draw(title: str, variants: Variants, notes: str, arch: int, figure: Figure) -> Variants:
    columns: dict[str, Column] = {
        "Time": _time,
        "Global traffic": _global_memory,
        "Shared wavefronts": _shared_memory,
        "Occupancy": functools.partial(_occupancy, arch),
    }
    shown = {name: [*map(column, variants.values())] for name, column in columns.items()}
    shown = {name: bars for name, bars in shown.items() if any(bars)} or {"": []}
    widths = [1.6 if name == "Occupancy" else 1 for name in shown]  # it has the most to say
    plots = figure.subplots(1, len(shown), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, (name, bars) in zip(plots, shown.items(), strict=True):
        _draw_column(axes, name, bars)
    plots[0].set_yticks(range(len(variants)), [textwrap.fill(label, 24) for label in variants])
    plots[0].set_ylim(len(variants) - 0.5, -0.5)
    for row, variant in enumerate(variants.values()):
        if variant.fault:
            text = textwrap.fill(variant.fault, 100, max_lines=2, placeholder=" ...")
            place = plots[0].get_yaxis_transform()
            look: dict[str, Any] = {"color": style.RED, "size": 8.5, "bbox": style.BACKING}
            figure.text(0.03, row, text, transform=place, va="center", in_layout=False, **look)

    times = {label: each.ms for label, each in variants.items() if each.ms}
    fastest = f". The fastest is {min(times, key=times.__getitem__)}" if times else ""
    style.headline(figure, f"{title}: {variants}{fastest}")
    style.footnote(figure, notes)
    return variants


def _draw_column(axes: Axes, title: str, bars: Sequence[tuple[float, str] | None]) -> None:
    rows = {row: bar for row, bar in enumerate(bars) if bar}
    lengths, texts = [bar[0] for bar in rows.values()], [bar[1] for bar in rows.values()]
    drawn = axes.barh(list(rows), lengths, 0.6, color=style.OWN_COLOR)
    axes.bar_label(drawn, texts, padding=4, fontsize=8.5)
    axes.set(title=title, xticks=[], xlim=(0, 2.6 * (max(lengths, default=0) or 1)))
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(axis="y", length=0)
