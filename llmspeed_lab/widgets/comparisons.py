"""Charts that set several stages, tunings or sizes side by side."""

import functools
import html
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.errors import InputError
from llmspeed_lab.ladders.registry import ladder_of
from llmspeed_lab.measure import suites
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.speeds import Speeds, speeds_for
from llmspeed_lab.measure.traffic import extrapolate, sector_bytes, shared_wavefronts
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.bandwidth import draw_variants
from llmspeed_lab.widgets.page import Page, small_print
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.speedup_panel import against_peers
from llmspeed_lab.widgets.subject import StageLike, as_stage, subject_of


def standing(stage: StageLike, *, dtype: str | None = None) -> Page:
    """One sentence on how fast a stage is, beside the vendor's library."""
    subject = subject_of(as_stage(stage), None, dtype, None)
    contender, largest = subject.contender, suites.headline(subject.family, subject.dtype)
    speeds = speeds_for(largest, contender)
    found = [speeds.measure(largest.resized(size), [contender]) for size in suites.SIZES[2:]]
    if not (times := [field[contender] for field in found if field]):
        if speeds.is_live:
            raise InputError(
                f"{contender.name} could not be timed on this GPU: is its memory full?"
            )
        name = html.escape(contender.name)
        untimed = f"<p><b>{name}</b> has no recorded time, and timing it takes a GPU.</p>"
        return Page(f"The speed of {contender.name}", untimed)
    ours = times[-1]
    is_streaming = subject.is_bound_by_bandwidth
    rate = f"{rounded(ours.tb_per_s)} TB/s" if is_streaming else f"{rounded(ours.tflops)} TFLOP/s"
    sentence = (
        f"<b>{html.escape(contender.name)}</b> takes {rounded(ours.ms)} ms on {ours.case}. That is "
        f"<b>{rate}: {against_peers(ours)}</b>."
    )
    return Page(
        f"The speed of {contender.name}",
        f"<p>{sentence}</p>{small_print(speeds.provenance([contender]))}",
    )


def climb() -> Panel:
    """Every stage of both ladders, beside cuBLAS and SDPA."""
    size = Control("size", suites.SIZES, suites.SIZES[-1], slider=True)
    return Panel("The whole climb", draw_climb, {"size": size}, height=3.9)


def tuning(stage: StageLike) -> Panel:
    """A stage at several settings of its tunables: speed, global traffic and shared wavefronts.

    A Hopper stage has its speed alone: a trace counts neither TMA's wavefronts nor wgmma's. So has
    a stage that is bound by bandwidth, in TB/s.
    """
    name = as_stage(stage).name
    if name not in suites.VARIANTS:
        raise InputError(f"{name} has no tunables to compare; {', '.join(suites.VARIANTS)} have")
    height = 1.5 + 0.32 * len(suites.VARIANTS[name][1])
    if subject_of(stage, None, None, None).is_bound_by_bandwidth:
        return Panel(f"Tuning {name}", functools.partial(draw_variants, name), height=height + 0.6)
    if as_stage(stage).hopper_only:
        return Panel(f"Tuning {name}", functools.partial(_draw_speeds, name), height=height)
    return Panel(f"Tuning {name}", functools.partial(_draw_tuning, name), height=3.3)


def draw_climb(figure: Figure, size: int, speeds: Speeds | None = None) -> None:
    speeds = speeds or speeds_for()
    left, right = figure.subplots(1, 2)
    field = [
        *_draw_ladder(left, speeds, "gemm", size),
        *_draw_ladder(right, speeds, "attention", size),
    ]
    style.headline(figure, "From naive to tensor cores, one idea at a time")
    style.footnote(figure, f"{speeds.provenance(field)} Log scale.")


def _draw_ladder(axes: Axes, speeds: Speeds, family: str, size: int) -> list[Contender]:
    case = suites.headline(family, "fp16").resized(size)
    ladder = [Contender.of(stage) for stage in ladder_of(family)]
    speeds.measure(case.resized(min(size, 2048)), ladder)  # so that it knows who is too slow
    field = speeds.measure(case, ladder)
    rates = {contender.name.partition("/")[2]: each.tflops for contender, each in field.items()}
    colors = [style.color_of(contender.name) for contender in field]
    for top in list(field.values())[-1:]:
        for peer in reversed(list(top.peer_ms)[:2]):
            rates[peer] = top.peer_tflops(peer)
            colors.append(style.PEER_LINES[peer][0])
    style.log_axis(axes, "TFLOP/s", which="x")
    style.labelled_bars(axes, rates, [rounded(rate) for rate in rates.values()], colors)
    axes.set_xlim(min(rates.values(), default=1) / 3, max(rates.values(), default=1) * 4)
    axes.set_title(f"{'GEMM' if family == 'gemm' else 'Attention'}, {case}")
    return ladder


def _draw_tuning(name: str, figure: Figure) -> None:
    case, variants = suites.variants_of(name)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    columns: dict[str, dict[str, tuple[float, str]]] = {"Speed": {}, "Global": {}, "Shared": {}}
    for variant, measurement in field.items():
        label = _label_of(variant)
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
        axes.set(title=title, xlabel=unit)
    style.headline(figure, f"{name} on {case}")
    style.footnote(
        figure,
        f"{speeds.provenance(variants)} Memory figures come from traces of the source as written, "
        "at small sizes.",
    )


def _draw_speeds(name: str, figure: Figure) -> None:
    case, variants = suites.variants_of(name)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    axes = figure.subplots()
    style.headline(figure, f"{name} on {case}")
    if variants[0] not in field:
        style.note_instead(axes, "These variants have no times.")
        style.footnote(figure, speeds.provenance(variants))
        return

    labels = dict(zip(variants, _labels_beside_first(variants), strict=True))
    first = field[variants[0]]
    rates = {labels[variant]: measurement.tflops for variant, measurement in field.items()}
    changes = ["", *(f"  ({rate / first.tflops - 1:+.1%})" for rate in list(rates.values())[1:])]
    texts = [rounded(rate) + change for rate, change in zip(rates.values(), changes, strict=True)]
    colors = [style.color_of(name)] * len(rates)
    peer = next(iter(first.peer_ms))
    rates[peer] = first.peer_tflops(peer)
    style.labelled_bars(axes, rates, [*texts, rounded(rates[peer])], [*colors, style.MUTED])
    axes.margins(x=0.18, y=0.02)
    axes.set_xlabel("TFLOP/s")
    style.footnote(figure, f"{speeds.provenance(variants)} Percentages are against the first bar.")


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
