"""One look for every chart and picture."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from llmspeed_lab.measure import peers
from llmspeed_lab.units import format_bytes

BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}  # keeps lines out of a text

# Paul Tol's and Okabe and Ito's colours, which stay apart under colour blindness.
STAGE_COLORS = {
    "gemm/naive": "#CC6677",
    "gemm/coalesced": "#999933",
    "gemm/tiled": "#44AA99",
    "gemm/register": "#882255",
    "gemm/wmma": "#66B2E0",
    "gemm/mma": "#332288",
    "gemm/wgmma": "#AA4499",
    "gemm/persistent": "#117733",
    "attention/naive": "#D55E00",
    "attention/tiled": "#E69F00",
    "attention/flash": "#009E73",
    "attention/flash_mma": "#0072B2",
    "attention/flash_hopper": "#CC79A7",
    "attention/backward": "#6A3D9A",
    "gemm/int8": "#997700",
    "gemm/fp8": "#004488",
    "gemm/grouped": "#BB5566",
    "kv_cache/fp8": "#B8860B",
    "attention/decode": "#4B6A88",
}
OWN_COLOR = "#EE3377"  # a reader's own callable
PEER_LINES = {
    peers.CUBLAS: ("#222222", "--"),
    peers.EAGER: ("#222222", "--"),
    peers.INT_MM: ("#222222", "--"),
    peers.SCALED_MM: ("#222222", "--"),
    peers.SCALED_GROUPED_MM: ("#222222", "--"),
    peers.DENSE_FP8: (STAGE_COLORS["gemm/fp8"], "-."),
    peers.SDPA_CUDNN: ("#222222", "--"),
    peers.SDPA_FLASH: ("#666666", "-."),
    peers.SDPA_EFFICIENT: ("#999999", ":"),
    peers.SDPA_MATH: ("#BBBBBB", ":"),
}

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
    return STAGE_COLORS.get(name, OWN_COLOR)


def headline(figure: Figure, text: str) -> None:
    """What the figure shows, in a sentence above it."""
    figure.suptitle(_wrapped(text, 100), x=0.008, ha="left", fontsize=11, fontweight="bold")


def footnote(figure: Figure, text: str) -> None:
    """Method and caveats. They are part of the picture, so that a saved notebook keeps them."""
    figure.supxlabel(_wrapped(text, 138), x=0.008, ha="left", fontsize=8.5, color=MUTED)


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


def _plain(value: float) -> str:
    return f"{value:,.0f}" if value >= 1 else f"{value:g}"


def _wrapped(text: str, width: int) -> str:
    return "\n".join(textwrap.fill(line, width) for line in text.splitlines())
