"""The whole climb: every stage in one figure, each beside the library that does the same work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench import suites
from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.bench.speeds import Speeds, speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.registry import ladder_of, stages
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.peers import DENSE_FP8, EAGER
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

HEIGHT_INCHES = 6.3
_PEER_COLOR = "#BBBBBB"
_HEADING_ROWS = 1.3
_AXIS_ROWS = 1.5  # keeps a plot of few bars from being squeezed

# Each plot's families from top to bottom, with what their headings say before the case.
_PRODUCTS = {"gemm": "", "int8": "", "fp8": "FP8, ", "grouped": "FP8, "}
_ATTENTION = {"attention": "Forward, ", "backward": "With gradients, "}
_STREAMS = {"kv_cache": "Round trip, ", "decode": "One query, "}


class _Bar(NamedTuple):
    name: str
    rate: float
    color: str


class _Race(NamedTuple):
    """Bars that can be compared, since all of them did the work that the heading names."""

    heading: str
    bars: list[_Bar]


def climb() -> Panel:
    """Every stage that has a time here, beside PyTorch's kernel for the same work."""
    size = Control("size", suites.SIZES, suites.SIZES[-1], slider=True)
    return Panel("The whole climb", draw_climb, {"size": size}, height=HEIGHT_INCHES)


def draw_climb(figure: Figure, size: int, speeds: Speeds | None = None) -> None:
    speeds = speeds or speeds_for()
    products = _races(speeds, _PRODUCTS, size, lambda each: each.tflops)
    attention = _races(speeds, _ATTENTION, size, lambda each: each.tflops)
    streams = _races(speeds, _STREAMS, size, lambda each: each.tb_per_s)

    plots = figure.subplot_mosaic(
        [["products", "attention"], ["products", "streams"]],
        height_ratios=[_rows_of(races) + _AXIS_ROWS for races in (attention, streams)],
        gridspec_kw={"hspace": 0.04},
    )
    rates = [bar.rate for race in (*products, *attention) for bar in race.bars]
    for axes in (plots["products"], plots["attention"]):
        style.log_axis(axes, "TFLOP/s, log scale", which="x")
        axes.set_xlim(min(rates, default=1) / 3, max(rates, default=1) * 5)
    plots["streams"].set(xlabel="TB/s", xmargin=0.3)
    plots["streams"].xaxis.grid(True)
    _draw_races(plots["products"], "Matrix products", products)
    _draw_races(plots["attention"], "Attention", attention)
    _draw_races(plots["streams"], "Generating text: bound by bandwidth", streams)

    style.headline(figure, "From naive to tensor cores, one idea at a time")
    style.footnote(
        figure,
        "Grey bars are PyTorch's kernel for the same work or, where it has none, the bandwidth of "
        "a large copy. Compare bars under one heading: the work and the dtype differ between "
        f"headings.\n{speeds.provenance([*map(Contender.of, stages())])}",
    )


def headline_case(family: str) -> Case:
    """In FP16, which every GPU has, unless the family is one of eight bits."""
    return suites.headline(family, suites.EIGHT_BIT_FAMILIES.get(family, "fp16"))


def has_library(measurement: Measurement) -> bool:
    """Any fused kernel beats a chain of PyTorch's ops, so a ratio to that would only flatter."""
    return EAGER not in measurement.peer_ms


def _races(
    speeds: Speeds, families: dict[str, str], size: int, rate_of: Callable[[Measurement], float]
) -> list[_Race]:
    races = []
    for family, work in families.items():
        case = headline_case(family).resized(size)
        ladder = [*map(Contender.of, ladder_of(family))]
        if len(ladder) > 1:
            speeds.measure(case.resized(min(size, 2048)), ladder)  # to learn who is too slow
        if field := list(speeds.measure(case, ladder).values()):
            races.append(_Race(f"{work}{case}", _bars(speeds, field, rate_of)))
    return races


def _bars(
    speeds: Speeds, field: Sequence[Measurement], rate_of: Callable[[Measurement], float]
) -> list[_Bar]:
    """The stages, and then the libraries that took turns with the last of them."""
    top = field[-1]
    libraries = [peer for peer in top.peer_ms if peer != DENSE_FP8][:2]
    marks = {peer: rate_of(top) / top.speedup_over(peer) for peer in libraries}
    if not has_library(top):
        marks = {"a large copy": speeds.experiment("ceilings")["memory TB/s"]}
    return [
        *(_Bar(each.stage, rate_of(each), style.color_of(each.stage)) for each in field),
        *(_Bar(name, rate, _PEER_COLOR) for name, rate in marks.items()),
    ]


def _rows_of(races: Sequence[_Race]) -> float:
    return sum(_HEADING_ROWS + len(race.bars) for race in races)


def _draw_races(axes: Axes, title: str, races: Sequence[_Race]) -> None:
    axes.set_title(title, fontweight="bold", fontsize=10)
    if not races:
        style.note_instead(axes, "None of these has a time here.")
        return
    bars: dict[float, _Bar] = {}
    for number, race in enumerate(races):
        first_row = _rows_of(races[:number]) + _HEADING_ROWS
        bars |= {first_row + row: bar for row, bar in enumerate(race.bars)}
        axes.text(
            0.015,
            first_row - 0.9,
            race.heading,
            transform=axes.get_yaxis_transform(),
            va="center",
            size=8.5,
            style="italic",
            bbox=style.BACKING,
        )
    names, rates, colors = zip(*bars.values(), strict=True)
    drawn = axes.barh(list(bars), rates, color=colors, height=0.72)
    axes.bar_label(drawn, [*map(rounded, rates)], padding=4, fontsize=9)
    axes.set_yticks(list(bars), [name.removeprefix("torch.") for name in names])
    axes.set_ylim(_rows_of(races) - 0.3, -0.2)
    axes.tick_params(axis="y", length=0)
