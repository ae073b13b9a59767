"""The tuning panel: one stage at several settings of its tunables, side by side."""

import functools
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.family import Unit
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import extrapolate, sector_bytes, shared_wavefronts
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.bandwidth import draw_variants
from llmspeed_lab.widgets.findings import SpeedFindings
from llmspeed_lab.widgets.panel import Panel
from llmspeed_lab.widgets.tokens import draw_token_variants
from llmspeed_lab.widgets.topic import StageLike, as_stage


def tuning(stage: StageLike) -> Panel:
    """A stage at several settings of its tunables: speed, global traffic and shared wavefronts.

    A Hopper stage has its speed alone: a trace counts neither TMA's wavefronts nor wgmma's. So has
    a stage that is bound by bandwidth, in TB/s or tokens/s.
    """
    chosen = as_stage(stage)
    family, title = registry.family(chosen.family), f"Tuning {chosen.name}"
    if chosen.name not in family.variants:
        others = ", ".join(name for each in registry.families() for name in each.variants)
        raise InputError(f"{chosen.name} has no tuning panel; {others} have one")
    height = 1.5 + 0.32 * len(family.variants[chosen.name].tunings)
    if family.unit is Unit.TB_PER_S:
        return Panel(title, functools.partial(draw_variants, chosen), height=height + 0.6)
    if family.unit is Unit.TOKENS_PER_S:
        return Panel(title, functools.partial(draw_token_variants, chosen), height=height + 0.4)
    if chosen.hopper_only or family.variants[chosen.name].speed_only:
        return Panel(title, functools.partial(_draw_speeds, chosen), height=height)
    return Panel(title, functools.partial(_draw_tuning, chosen), height=3.3)


def _draw_tuning(stage: Stage[Any], figure: Figure) -> SpeedFindings:
    name, (case, variants) = stage.name, suites.variants_of(stage)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    findings = SpeedFindings.of(variants[0], speeds, field)
    if not field:
        style.note_instead(figure.subplots(), speeds.why_untimed)
        style.footnote(figure, speeds.provenance(variants))
        return findings
    columns: dict[str, dict[str, tuple[float, str]]] = {"Speed": {}, "Global": {}, "Shared": {}}
    names = registry.family(stage.family).variants[name].names or map(_label_of, variants)
    labels = dict(zip(variants, names, strict=True))
    for variant, measurement in field.items():
        label = labels[variant]
        traffic = extrapolate(sector_bytes, variant, case, speeds.gpu)
        wavefronts = extrapolate(shared_wavefronts, variant, case, speeds.gpu)
        wasted = extrapolate(lambda counts: counts.bank_conflicts, variant, case, speeds.gpu)
        per_work = wavefronts / (case.flops / 2 / 1024)
        conflicts = f"\n{wasted / wavefronts:.0%} conflicts" if wasted else ""
        columns["Speed"][label] = (measurement.tflops, rounded(measurement.tflops))
        columns["Global"][label] = (traffic / 2**30, format_bytes(traffic))
        columns["Shared"][label] = (per_work, rounded(per_work) + conflicts)

    units = ("TFLOP/s", "GiB requested", "wavefronts per 1,024 multiply-adds")
    titles = ("Speed", "Global memory", "Shared memory")
    plots = figure.subplots(1, 3, sharey=True)
    for axes, title, unit, bars in zip(plots, titles, units, columns.values(), strict=True):
        values = {label: value for label, (value, _) in bars.items()}
        style.labelled_bars(axes, values, [text for _, text in bars.values()], style.color_of(name))
        axes.margins(x=0.55)
        axes.locator_params(axis="x", nbins=5)  # or the last one touches the next plot's 0
        axes.set(title=title, xlabel=unit)
    style.headline(figure, f"{name} on {case}")
    style.footnote(
        figure,
        f"{speeds.provenance(variants)} Memory figures come from traces of the source as written, "
        "at small sizes.",
    )
    return findings


def _draw_speeds(stage: Stage[Any], figure: Figure) -> SpeedFindings:
    name, (case, variants) = stage.name, suites.variants_of(stage)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    findings = SpeedFindings.of(variants[0], speeds, field)
    axes = figure.subplots()
    style.headline(figure, f"{name} on {case}")
    if variants[0] not in field:
        style.note_instead(axes, speeds.why_untimed)
        style.footnote(figure, speeds.provenance(variants))
        return findings

    names = registry.family(stage.family).variants[name].names or _labels_beside_first(variants)
    labels = dict(zip(variants, names, strict=True))
    first = field[variants[0]]
    rates = {labels[variant]: measurement.tflops for variant, measurement in field.items()}
    changes = ["", *(f"  ({_change(rate / first.tflops)})" for rate in list(rates.values())[1:])]
    texts = [rounded(rate) + change for rate, change in zip(rates.values(), changes, strict=True)]
    colors = [style.color_of(name)] * len(rates)
    peer = next(iter(first.peer_ms))
    rates[peer] = first.peer_tflops(peer)
    style.labelled_bars(axes, rates, [*texts, rounded(rates[peer])], [*colors, style.MUTED])
    axes.margins(x=0.18, y=0.02)
    axes.set_xlabel("TFLOP/s")
    style.footnote(figure, f"{speeds.provenance(variants)} Changes are against the first bar.")
    return findings


def _change(ratio: float) -> str:
    return f"{ratio - 1:+.1%}" if ratio < 2 else f"{rounded(ratio)}×"


def _labels_beside_first(variants: Sequence[Contender]) -> list[str]:
    """Where each of the others changes one tunable of the first, it is named by that change."""
    changes = [set(each.overrides) - set(variants[0].overrides) for each in variants[1:]]
    if any(len(change) != 1 for change in changes):
        return [_label_of(variant).replace("\n", ", ") for variant in variants]
    return ["everything on", *(f"{name}={value}" for ((name, value),) in changes)]


def _label_of(variant: Contender) -> str:
    """Joins block_m=128 and block_n=64 into "block 128×64"."""
    tuning = dict(variant.overrides)
    parts = []
    for prefix, suffixes in (("block", "m n"), ("thread", "m n"), ("block", "q kv")):
        names = [f"{prefix}_{suffix}" for suffix in suffixes.split()]
        if all(name in tuning for name in names):
            parts.append(f"{prefix} " + "×".join(str(tuning.pop(name)) for name in names))
            tuning.pop("block_k", None)
    return "\n".join([*parts, *(f"{name}={value}" for name, value in tuning.items())])
