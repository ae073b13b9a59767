"""Speed in TB/s, for the families that do too little arithmetic for TFLOP/s to mean anything."""

import functools
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.speeds import Field, Speeds, speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.speed_lines import draw_speed_lines
from llmspeed_lab.widgets.topic import Topic

_METHOD = (
    "TB/s counts only the bytes that have to move. The ceiling is what a large copy reaches, and a "
    "kernel that only reads can pass it."
)


def bandwidth_panel(topic: Topic) -> Panel:
    controls = {
        "dtype": topic.dtype_control,
        "size": Control("length", suites.SIZES, suites.SIZES[-1], slider=True),
    }
    title = f"Speed of {topic.label}"
    return Panel(title, functools.partial(_draw_speed, topic), controls, height=4.8)


def draw_variants(name: str, figure: Figure) -> None:
    case, variants = suites.variants_of(name)
    speeds = speeds_for(case, variants[0])
    field = speeds.measure(case, variants)
    style.headline(figure, f"{name} on {case}")
    labels = {variant: variant.label.removeprefix(f"{name} ") for variant in field}
    _draw_race(figure.subplots(), speeds, field, labels)
    style.footnote(figure, f"{speeds.provenance(variants)} {_METHOD}" if field else "")


def _draw_speed(topic: Topic, figure: Figure, dtype: str, size: int) -> None:
    case, contender = suites.headline(topic.family, dtype).resized(size), topic.contender
    field, speeds = topic.field(dtype), speeds_for(case, contender)
    by_size = {each: speeds.measure(case.resized(each), field) for each in suites.SIZES}
    style.headline(figure, _summary(topic, speeds, case, by_size[size]))
    if not any(contender in found for found in by_size.values()):
        instead = "lab.widgets.memory counts its bytes instead."
        style.note_instead(figure.subplots(), speeds.why_untimed if speeds.is_live else instead)
        return

    left, right = figure.subplots(1, 2)
    _draw_against_length(left, speeds, field, by_size, size)
    figure.legend(*left.get_legend_handles_labels(), loc="outside right center")
    source = _DETAILS[topic.family](right, contender, speeds, by_size[size])
    sources = dict.fromkeys(each.provenance(field) for each in (speeds, source))
    style.footnote(figure, " ".join([" On the right: ".join(sources), _METHOD]))


def _summary(topic: Topic, speeds: Speeds, case: Case, field: Field) -> str:
    contender = topic.contender
    if contender not in field and speeds.is_live:
        return f"{topic.label} takes too long, or too much memory, on {case}."
    if contender not in field:
        return f"{topic.label} has no recorded time, and timing it takes a GPU."
    ours = field[contender]
    others = {other.name: each.ms for other, each in field.items() if other != contender}
    gains = [f"{rounded(ms / ours.ms)}× {name}" for name, ms in (others | ours.peer_ms).items()]
    share = f"{ours.tb_per_s / _ceiling(speeds):.0%} of the memory's ceiling"
    return (
        f"{topic.label} on {case}: {rounded(ours.tb_per_s)} TB/s, {rounded(ours.ms)} ms\n"
        + ", ".join([share, *gains[:2]])
    )


def _draw_against_length(
    axes: Axes, speeds: Speeds, field: Sequence[Contender], by_size: dict[int, Field], chosen: int
) -> None:
    draw_speed_lines(axes, field, by_size, chosen, lambda measurement: measurement.tb_per_s)
    axes.axhline(_ceiling(speeds), color=style.RED, lw=1, label="memory's ceiling")
    style.size_axis(axes, list(by_size), "tokens in each sequence")
    axes.set(title="Speed against length", ylabel="TB/s", ylim=(0, None))
    axes.yaxis.grid(True)


def _draw_race(axes: Axes, speeds: Speeds, field: Field, labels: dict[Contender, str]) -> None:
    if not field:
        style.note_instead(axes, speeds.why_untimed)
        return
    rates = {labels[contender]: each.tb_per_s for contender, each in field.items()}
    colors = [style.color_of(contender.name) for contender in field]
    last = list(field.values())[-1]
    for peer in list(last.peer_ms)[:1]:
        rates[peer] = last.tb_per_s / last.speedup_over(peer)
        colors.append(style.MUTED)
    rates["memory's ceiling"] = _ceiling(speeds)
    texts = [rounded(rate) for rate in rates.values()]
    style.labelled_bars(axes, rates, texts, [*colors, style.PALE_RED])
    axes.set_xlabel("TB/s")


def _draw_round_trip(axes: Axes, contender: Contender, speeds: Speeds, field: Field) -> Speeds:
    _draw_race(axes, speeds, field, {each: each.label for each in field})
    axes.set_title("At this length")
    return speeds


def _draw_steps(axes: Axes, contender: Contender, speeds: Speeds, field: Field) -> Speeds:
    """In time rather than TB/s, because the peer reads a 16-bit cache where we read FP8."""
    steps = [*suites.DECODE, *suites.FP8_DECODE] if contender.stage else suites.DECODE
    speeds = speeds_for(steps[0], contender)
    gains, texts, peer = {}, [], ""
    for step in steps:
        if ours := speeds.measure(step, [contender]).get(contender):
            peer = peer or next(iter(ours.peer_ms))
            gain = ours.speedup_over(peer)
            gains[f"{step.batch}×{step.length:,}" + ", FP8" * step.fp8] = gain
            texts.append(f"{gain:.2f}×\n{rounded(ours.tb_per_s)} TB/s")
    if not gains:
        style.note_instead(axes, speeds.why_untimed)
        return speeds
    style.labelled_bars(axes, gains, texts, style.color_of(contender.name))
    axes.axvline(1, color=style.FAINT, zorder=0)
    axes.margins(x=0.5)
    axes.set(title=f"Batch × length, {steps[0].dtype}", xlabel=f"speedup over {peer}\non 16 bits")
    return speeds


def _ceiling(speeds: Speeds) -> float:
    return speeds.experiment("ceilings")["memory TB/s"]


# The right half of the speed panel. Each returns where its times came from.
_DETAILS: dict[str, Callable[[Axes, Contender, Speeds, Field], Speeds]] = {
    "kv_cache": _draw_round_trip,
    "decode": _draw_steps,
}
