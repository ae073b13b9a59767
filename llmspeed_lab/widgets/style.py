"""One look for every chart and picture."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from llmspeed_lab.core.family import Family
from llmspeed_lab.core.registry import families
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import format_bytes

BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}  # keeps lines out of a text

OWN_COLOR = "#EE3377"  # a reader's own callable
BASELINE_COLOR = "#8899AA"  # and one that it is compared with
PEER_COLOR = "#BBBBBB"

# Okabe and Ito's colours, which like the stages' stay apart under colour blindness.
# For the lessons' pictures: four operands or roles, each with a tint to fill areas with.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PALE_BLUE, PALE_ORANGE, PALE_GREEN, PALE_RED = "#CCE3F0", "#FAECCC", "#CCECE3", "#F7DFCC"
COLORS, TINTS = (BLUE, ORANGE, GREEN, RED), (PALE_BLUE, PALE_ORANGE, PALE_GREEN, PALE_RED)
INK, MUTED, FAINT = "#222222", "#666666", "#E6E6E6"

WIDTH_INCHES = 9.0
RC: dict[Any, Any] = {
    "font.size": 10,
    "text.color": INK,
    "axes.titlesize": 10.5,
    "axes.titlelocation": "left",
    "axes.labelcolor": INK,
    "axes.edgecolor": MUTED,
    "axes.facecolor": "white",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.markersize": 5,
    "text.parse_math": False,  # a callable's name is text, whatever it contains
}


def color_of(name: str) -> str:
    return _stage_colors().get(name, OWN_COLOR)


def color_for(contender: Contender) -> str:
    return BASELINE_COLOR if contender.is_baseline else color_of(contender.name)


def peer_line(family: Family, peer: str) -> tuple[str, str]:
    """Its colour and dashes. A peer may be a stage of another family."""
    usual = (color_of(peer), "-.") if peer in _stage_colors() else (INK, "--")
    return family.speed.peer_lines.get(peer, usual)


def headline(figure: Figure, text: str) -> None:
    """What the figure shows, in a sentence above it."""
    figure.suptitle(_wrapped(text, 100), x=0.008, ha="left", fontsize=11, fontweight="bold")


def footnote(figure: Figure, text: str) -> None:
    """Method and caveats. They are part of the picture, so that a saved notebook keeps them."""
    figure.supxlabel(_wrapped(text, 132), x=0.008, ha="left", fontsize=8.5, color=MUTED)


def size_axis(axes: Axes, sizes: Sequence[int], label: str) -> None:
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, [f"{size // 1024}K" if size > 4096 else str(size) for size in sizes])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(label)


def log_axis(axes: Axes, label: str, *, which: str = "y") -> None:
    """A logarithmic axis whose ticks are plain numbers."""
    axes.set(**{f"{which}scale": "log", f"{which}label": label})
    axis = axes.yaxis if which == "y" else axes.xaxis
    axis.set_major_formatter(FuncFormatter(lambda value, _: _plain(value)))
    axis.set_minor_formatter(NullFormatter())
    axis.grid(True)


def bytes_axis(axes: Axes, label: str) -> None:
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_bytes(value)))
    axes.set_ylabel(label)
    axes.yaxis.grid(True)


def labelled_bars(
    axes: Axes, values: dict[str, float], labels: Sequence[str], colors: Sequence[str] | str
) -> None:
    """Horizontal bars from top to bottom, each with its figure at its end."""
    bars = axes.barh(list(values), list(values.values()), color=colors, height=0.66)
    axes.bar_label(bars, list(labels), padding=4, fontsize=9, bbox=BACKING)
    axes.yaxis.set_inverted(True)
    axes.margins(x=0.25)
    axes.tick_params(axis="y", length=0)


def note_instead(axes: Axes, text: str) -> None:
    """Says why there is nothing to draw."""
    axes.set_axis_off()
    axes.text(0.5, 0.5, _wrapped(text, 48), ha="center", va="center", transform=axes.transAxes)


def _stage_colors() -> dict[str, str]:
    return {stage.name: family.color_of(stage) for family in families() for stage in family.stages}


def _plain(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:g}"


def _wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())
