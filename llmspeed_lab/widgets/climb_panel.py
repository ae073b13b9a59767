"""The whole climb: every stage in one figure, each beside the library that does the same work."""

import functools
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.results import Measurement
from llmspeed_lab.bench.speeds import Speeds, Untimed, speeds_for
from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.peers import EAGER, LIMIT
from llmspeed_lab.core.registry import families, stages
from llmspeed_lab.core.views import SIZES
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.models.registration import MissingExtra
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import Findings
from llmspeed_lab.widgets.panel import Control, Panel

_LEAST_INCHES = 6.3
_TEXT_INCHES = 1.0  # the headline and the footnote
_HEADING_ROWS = 1.3
_AXIS_ROWS = 1.5  # keeps a plot of few bars from being squeezed


class Bar(NamedTuple):
    name: str
    rate: float | None  # None for a stage that is not recorded yet
    color: str


class Race(NamedTuple):
    """Bars that can be compared, since all of them did the work that the heading names."""

    heading: str
    bars: list[Bar]


@dataclass(frozen=True)
class ClimbFindings(Findings):
    races: dict[str, Race]  # by family


class _Plot(NamedTuple):
    title: str
    unit: Unit


def climb() -> Panel:
    """Every stage that has a time here, beside PyTorch's kernel for the same work."""
    return climb_panel(None)


def climb_panel(speeds: Speeds | None) -> Panel:
    """From these speeds, or else from this machine's."""
    size = Control("size", SIZES, SIZES[-1], slider=True)
    height = max(_LEAST_INCHES, _TEXT_INCHES + max(map(_inches_of, _columns())))
    return Panel("The whole climb", functools.partial(_draw, speeds), {"size": size}, height=height)


def ladders_panel(speeds: Speeds, shown: Sequence[Family]) -> Panel:
    """Only these families, side by side."""
    return Panel("The ladders", functools.partial(_draw_ladders, speeds, shown), height=3.7)


def has_library(measurement: Measurement) -> bool:
    """Any fused kernel beats a chain of PyTorch's ops, so a ratio to that would only flatter."""
    return EAGER not in measurement.peer_ms


def _plot_of(family: Family) -> _Plot:
    return _Plot(family.climb.plot or family.op, family.unit)


def _columns() -> tuple[list[_Plot], list[_Plot]]:
    """Each plot goes under the column that is shorter so far."""
    columns: tuple[list[_Plot], list[_Plot]] = ([], [])
    for plot in dict.fromkeys(map(_plot_of, families())):
        min(columns, key=_inches_of).append(plot)
    return columns


def _inches_of(plots: Sequence[_Plot]) -> float:
    """Each plot has a title and an axis, and each heading its libraries."""
    shown = [family for family in families() if _plot_of(family) in plots]
    headings = {(_plot_of(each), each.climb.heading, str(each.headline)) for each in shown}
    bars = sum(len(each.stages) + 2 * (LIMIT in each.peers) for each in shown)
    return 0.8 * len(plots) + 0.55 * len(headings) + 0.18 * bars


def _draw(speeds: Speeds | None, figure: Figure, size: int) -> ClimbFindings:
    speeds = speeds or speeds_for()
    races = {family: race for family in families() if (race := _race(speeds, family, size))}
    tflops = [
        bar.rate
        for family, race in races.items()
        for bar in race.bars
        if bar.rate and family.unit is Unit.TFLOPS
    ]
    grid = figure.add_gridspec(1, 2)
    for side, plots in enumerate(_columns()):
        shown = {p: _joined(race for f, race in races.items() if _plot_of(f) == p) for p in plots}
        heights = [_rows_of(each) + _AXIS_ROWS for each in shown.values()]
        places = grid[side].subgridspec(len(plots), 1, height_ratios=heights, hspace=0.04)
        for row, plot in enumerate(plots):
            axes = figure.add_subplot(places[row])
            if plot.unit is Unit.TFLOPS:
                style.log_axis(axes, "TFLOP/s, log scale", which="x")
                axes.set_xlim(min(tflops, default=1) / 3, max(tflops, default=1) * 5)
            else:
                axes.set(xlabel=plot.unit, xmargin=0.3)
                axes.locator_params(axis="x", nbins=8)
                axes.xaxis.grid(True)
            _draw_races(axes, plot.title, shown[plot])

    style.headline(figure, "From naive to tensor cores, one idea at a time")
    style.footnote(
        figure,
        "Grey bars are what PyTorch runs for the same work, or the bandwidth of a large copy. "
        "Compare bars under one heading: the work and the dtype differ between "
        f"headings.\n{speeds.provenance([*map(Contender.of, stages())])}",
    )
    return ClimbFindings({family.name: race for family, race in races.items()})


def _draw_ladders(speeds: Speeds, shown: Sequence[Family], figure: Figure) -> None:
    for axes, family in zip(figure.subplots(1, len(shown)), shown, strict=True):
        race = _race(speeds, family, SIZES[-1])
        assert race is not None
        if family.unit is Unit.TFLOPS:
            style.log_axis(axes, "TFLOP/s, log scale", which="x")
        else:
            axes.set_xlabel(family.unit)
        bars = [bar._replace(name=bar.name.rpartition("/")[2]) for bar in race.bars]
        _draw_races(axes, _plot_of(family).title, [Race(str(family.headline), bars)])
        axes.margins(x=0.35)
    style.footnote(figure, f"Grey bars are what PyTorch runs. {speeds.provenance()}")


def _race(speeds: Speeds, family: Family, size: int) -> Race | None:
    # A family with sizes of its own stands as many steps below its largest as the slider does.
    own = family.sizes.values
    place = max(0, len(own) - len(SIZES) + SIZES.index(size))
    case, ladder = family.case(size=own[place]), [*map(Contender.of, family.stages)]
    try:
        if len(ladder) > 1:  # to learn who is too slow
            speeds.measure(case.resized(own[min(place, len(own) - 2)]), ladder)
        field = speeds.measure(case, ladder)
    except MissingExtra:  # what is timed has to be checked, and that takes transformers
        return None
    bars = [
        Bar(c.name, field[c].rate(family.unit) if c in field else None, style.color_of(c.name))
        for c in ladder
        if c in field or speeds.reason(c) is Untimed.NOT_RECORDED_YET
    ]
    if field:
        bars += _marks(speeds, family.unit, list(field.values())[-1])
    return Race(f"{family.climb.heading}{case}", bars) if bars else None


def _marks(speeds: Speeds, unit: Unit, top: Measurement) -> list[Bar]:
    """The libraries that took turns with the last stage."""
    if unit is Unit.TB_PER_S and not has_library(top):
        return [
            Bar("peak bandwidth", speeds.experiment("ceilings")["memory TB/s"], style.PEER_COLOR)
        ]
    ours = {stage.name for stage in stages()}
    libraries = [peer for peer in top.peer_ms if peer not in (*ours, LIMIT)][:2]
    colors = dict.fromkeys(libraries, style.PEER_COLOR)
    if LIMIT in top.peer_ms:
        colors[LIMIT] = style.PALE_RED
    return [Bar(peer, top.rate(unit) / top.speedup_over(peer), c) for peer, c in colors.items()]


def _joined(races: Iterable[Race]) -> list[Race]:
    """Those with one heading stand together, above a grey bar that they have in common."""
    by_heading: dict[str, list[Bar]] = {}
    for heading, bars in races:
        earlier = by_heading.get(heading, [])
        by_heading[heading] = [bar for bar in earlier if bar not in bars] + bars
    return [Race(heading, bars) for heading, bars in by_heading.items()]


def _rows_of(races: Sequence[Race]) -> float:
    return sum(_HEADING_ROWS + len(race.bars) for race in races)


def _draw_races(axes: Axes, title: str, races: Sequence[Race]) -> None:
    axes.set_title(title, fontweight="bold", fontsize=10)
    if not races:
        style.note_instead(axes, "None of these has a time here.")
        return
    bars: dict[float, Bar] = {}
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
    for row, (name, rate, color) in bars.items():
        if rate is None:
            look: dict[str, Any] = {"va": "center", "size": 9, "color": style.MUTED}
            axes.text(0.015, row, "not recorded yet", transform=axes.get_yaxis_transform(), **look)
        else:
            drawn = axes.barh(row, rate, color=color, height=0.72)
            axes.bar_label(drawn, [rounded(rate)], padding=4, fontsize=9, bbox=style.BACKING)
            if name == LIMIT:
                axes.vlines(rate, _HEADING_ROWS - 0.5, row + 0.36, color=style.RED, lw=1.5)
    if not axes.patches:  # a scale with nothing on it
        axes.set(xticks=[], xlabel="")
    names = [textwrap.fill(bar.name.removeprefix("torch."), 24) for bar in bars.values()]
    axes.set_yticks(list(bars), names)
    axes.set_ylim(_rows_of(races) - 0.3, -0.2)
    axes.tick_params(axis="y", length=0)
