"""Speed in TB/s, for the families that do too little arithmetic for TFLOP/s to mean anything."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.speeds import Field, Speeds, speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.core.views import Spotlight
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import SpeedFindings, unchecked_note
from llmspeed_lab.widgets.speed_lines import draw_speed_lines
from llmspeed_lab.widgets.topic import Topic

_METHOD = (
    "TB/s counts only the bytes that have to move. Peak bandwidth is measured with a large copy, "
    "and a kernel that only reads can exceed it."
)


def draw_variants(stage: Stage[Any], figure: Figure) -> SpeedFindings:
    case, variants = suites.variants_of(stage)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    style.headline(figure, f"{stage.name} on {case}")
    labels = {variant: variant.label.removeprefix(f"{stage.name} ") for variant in variants}
    names = registry.family(stage.family).variants[stage.name].names
    labels |= {each: f"{name}: {labels[each]}" for each, name in zip(variants, names, strict=False)}
    _draw_race(figure.subplots(), speeds, field, labels)
    style.footnote(figure, speeds.provenance(variants) + f" {_METHOD}" * bool(field))
    return SpeedFindings.of(variants[0], speeds, field)


def draw_bandwidth(
    topic: Topic, figure: Figure, dtype: str, size: int, **knobs: Any
) -> SpeedFindings:
    family, contender = topic.family, topic.contender
    case = family.case(dtype, size, **knobs)
    field, speeds = topic.field(dtype), speeds_for(case, contender)
    by_size = {each: speeds.measure(case.resized(each), field) for each in family.sizes.values}
    findings = SpeedFindings.of(contender, speeds, by_size[size])
    style.headline(figure, _summary(topic, speeds, case, by_size[size]))
    if not any(contender in found for found in by_size.values()):
        instead = "lab.widgets.memory counts its bytes instead."
        style.note_instead(figure.subplots(), speeds.why_untimed if speeds.is_live else instead)
        return findings

    left, right = figure.subplots(1, 2)
    _draw_against_size(left, speeds, family, field, by_size, size)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center")
    source = speeds
    if family.speed.spotlight:
        source = _draw_spotlight(right, contender, family.speed.spotlight)
    else:
        _draw_race(right, speeds, by_size[size], {each: each.label for each in field})
        right.set_title(f"{family.sizes.axis.capitalize()}: {size:,}")
    sources = dict.fromkeys(each.provenance(field) for each in (speeds, source))
    style.footnote(figure, f"{' On the right: '.join(sources)} {_METHOD}{unchecked_note(case)}")
    return findings


def _summary(topic: Topic, speeds: Speeds, case: Case, field: Field) -> str:
    contender = topic.contender
    if contender not in field:
        return f"{topic.label} {speeds.reason(contender).value}{f', on {case}' * speeds.is_live}."
    ours = field[contender]
    others = {other.name: each.ms for other, each in field.items() if other != contender}
    gains = [f"{rounded(ms / ours.ms)}× {name}" for name, ms in (others | ours.peer_ms).items()]
    share = f"{ours.tb_per_s / _ceiling(speeds):.0%} of peak bandwidth"
    return (
        f"{topic.label} on {case}: {rounded(ours.tb_per_s)} TB/s, {rounded(ours.ms)} ms\n"
        + ", ".join([share, *gains[:2]])
    )


def _draw_against_size(
    axes: Axes,
    speeds: Speeds,
    family: Family,
    field: Sequence[Contender],
    by_size: dict[int, Field],
    chosen: int,
) -> None:
    draw_speed_lines(axes, family, field, by_size, chosen)
    axes.axhline(_ceiling(speeds), color=style.RED, lw=1, label="peak bandwidth")
    style.size_axis(axes, list(by_size), family.sizes.axis)
    axes.set(title=f"Speed against {family.sizes.name}", ylabel="TB/s", ylim=(0, None))
    axes.yaxis.grid(True)


def _draw_race(axes: Axes, speeds: Speeds, field: Field, labels: dict[Contender, str]) -> None:
    if not field:
        style.note_instead(axes, speeds.why_untimed)
        return
    rates = {labels[contender]: each.tb_per_s for contender, each in field.items()}
    colors = [style.color_for(contender) for contender in field]
    last = list(field.values())[-1]
    for peer in list(last.peer_ms)[:1]:
        rates[peer] = last.tb_per_s / last.speedup_over(peer)
        colors.append(style.MUTED)
    rates["peak bandwidth"] = _ceiling(speeds)
    texts = [rounded(rate) for rate in rates.values()]
    style.labelled_bars(axes, rates, texts, [*colors, style.PALE_RED])
    axes.set_xlabel("TB/s")


def _draw_spotlight(axes: Axes, contender: Contender, spotlight: Spotlight) -> Speeds:
    """In time rather than TB/s, since the peer may read other bytes. Returns the times' source."""
    cases = {**spotlight.cases, **(spotlight.for_stages_only if contender.stage else {})}
    speeds = speeds_for(next(iter(cases.values())), contender)
    gains, texts, peer = {}, [], ""
    for label, case in cases.items():
        if ours := speeds.measure(case, [contender]).get(contender):
            peer = peer or next(iter(ours.peer_ms))
            gains[label] = ours.speedup_over(peer)
            texts.append(f"{gains[label]:.2f}×\n{rounded(ours.tb_per_s)} TB/s")
    if not gains:
        style.note_instead(axes, speeds.why_untimed)
        return speeds
    style.labelled_bars(axes, gains, texts, style.color_of(contender.name))
    axes.axvline(1, color=style.FAINT, zorder=0)
    axes.margins(x=0.5)
    axes.set(title=spotlight.title, xlabel=f"speedup over {peer}\n{spotlight.note}")
    return speeds


def _ceiling(speeds: Speeds) -> float:
    return speeds.experiment("ceilings")["memory TB/s"]
