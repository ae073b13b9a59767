"""Pictures for attention/backward: weights made again, the two passes, and loss scaling."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.families.attention import BACKWARD
from llmspeed_lab.lessons.attention_backward.one_pass import one_pass_gain, taking_turns
from llmspeed_lab.lessons.attention_backward.traces import (
    GRADIENT_POWER,
    HEAD_DIM,
    LENGTH,
    TILE,
    TILES,
    Walk,
    outcome,
    passes,
    saved_by_forward,
    scaled_grad_out,
)
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

SCALE_POWERS = range(0, 41, 4)
FP16 = torch.finfo(torch.float16)
LEAST_FP16 = FP16.tiny * FP16.eps  # the smallest subnormal


def weights_made_again() -> Panel:
    controls = {
        "query": Control("query", range(4, LENGTH, 8), 44, slider=True),
        "tile": Control("tile of keys", range(TILES), 2, slider=True),
    }
    return Panel("A tile of probabilities, recomputed", _draw_remade, controls, height=4.2)


def _draw_remade(figure: Figure, query: int, tile: int) -> None:
    q, k, _, _, lse = (x[0, 0].float() for x in saved_by_forward(torch.float16))
    scores = k @ q[query] / HEAD_DIM**0.5
    keys = np.arange(tile * TILE, (tile + 1) * TILE)
    remade = (scores[keys] - lse[query]).exp()

    left, right = figure.subplots(1, 2, width_ratios=(1, 1.35))
    _draw_ingredients(left, query, tile)
    weights = scores.softmax(0).numpy()
    right.bar(range(LENGTH), weights, color="#BBBBBB", label="the true probabilities")
    right.plot(keys, remade, "o", color=style.BLUE, label="exp(score − lse)")
    alone = scores[keys].softmax(0)
    right.plot(keys, alone, "x", color=style.RED, label="a softmax of the tile alone")
    right.axvspan(keys[0] - 0.5, keys[-1] + 0.5, color=style.PALE_BLUE, alpha=0.5, lw=0, zorder=0)
    right.set(title=f"The row of query {query}", xlabel="key", ylabel="probability")
    right.set_xticks(range(0, LENGTH + 1, TILE))
    right.set_ylim(0, 1.3 * right.get_ylim()[1])  # room for the legend
    right.legend(loc="upper left" if tile >= TILES / 2 else "upper right")

    style.headline(
        figure,
        f"With lse = {float(lse[query]):.2f} and no other keys, this tile's keys get "
        f"{float(remade.sum()):.0%} of query {query}'s probability",
    )
    style.footnote(
        figure,
        f"Orange: all that is read to compute the blue tile. {LENGTH} random tokens, with the "
        "log-sum-exp that flash_attention returned.",
    )


def _draw_ingredients(axes: Axes, query: int, tile: int) -> None:
    """The square of weights, with q to its left, k above it and lse to its right."""
    top, left, thick, gap = query // TILE * TILE, tile * TILE, 12, 3
    outside = -thick - gap
    axes.set(xlim=(outside - 2, LENGTH + 12), ylim=(LENGTH + 9, outside - 8), aspect="equal")
    axes.set_axis_off()
    box(axes, (outside, top), (thick, TILE), style.ORANGE)
    box(axes, (left, outside), (TILE, thick), style.ORANGE)
    box(axes, (LENGTH + gap, top), (2, TILE), style.ORANGE)
    box(axes, (left, top), (TILE, TILE), style.PALE_BLUE, style.BLUE, lw=1.5, zorder=3)
    axes.plot([0, LENGTH], [query + 0.5] * 2, color=style.MUTED, lw=1, ls=":", zorder=4)
    grid(axes, (outside, 0), TILES, 1, (thick, TILE))
    grid(axes, (0, outside), 1, TILES, (TILE, thick))
    grid(axes, (LENGTH + gap, 0), TILES, 1, (2, TILE))
    grid(axes, (0, 0), TILES, TILES, (TILE, TILE))
    label(axes, (outside + thick / 2, -4), "q")
    label(axes, (LENGTH / 2, outside - 4), "kᵀ")
    label(axes, (LENGTH + gap + 3, -4), "lse")
    label(axes, (LENGTH / 2, LENGTH + 5), "P, which is never stored", color=style.MUTED)


class Scheme(NamedTuple):
    """A way to go through the scores. The last two say how many blocks write to each tile."""

    title: str
    products: tuple[str, ...]
    by_keys: bool
    walks: list[Walk]
    dq_writers: Counter[int]
    dk_writers: Counter[int]


def schemes(causal: bool) -> list[Scheme]:
    """A single pass would be our second, with each step adding its share to dq as well."""
    by_queries, by_keys = passes(causal)
    dq, dk = (Counter(walk.own for walk in walks) for walks in (by_queries, by_keys))
    shares = Counter(step for walk in by_keys for step in walk.steps)
    return [
        Scheme("A single pass", ("S", "dP", "dq", "dk", "dv"), True, by_keys, shares, dk),
        Scheme("The first of two", ("S", "dP", "dq"), False, by_queries, dq, Counter()),
        Scheme("The second of two", ("S", "dP", "dk", "dv"), True, by_keys, Counter(), dk),
    ]


def two_passes() -> Panel:
    controls = {
        "tile": Control("the block that owns tile", range(TILES), 1, slider=True),
        "causal": Control("causal", [False, True]),
    }
    return Panel("One pass, or two", _draw_passes, controls, height=4.3)


def _draw_passes(figure: Figure, tile: int, causal: bool) -> None:
    across = TILES + 2.1
    axes = canvas(figure, 3 * across, TILES + 2.9)
    single, *ours = schemes(causal)
    for place, scheme in enumerate((single, *ours)):
        _draw_scheme(axes, (0.6 + place * across, 1.5), scheme, tile)
    style.headline(
        figure,
        f"A single pass does {len(single.products)} matmuls, but up to "
        f"{max(single.dq_writers.values())} blocks add to the same rows of dq.\n"
        f"Two passes do {sum(len(scheme.products) for scheme in ours)}, and need no atomics.",
    )
    style.footnote(
        figure,
        "Blue: one block's tiles of scores, and the gradients that it alone writes. Red: it has to "
        "use atomics. The figures count the blocks that write there. The two passes are drawn from "
        f"the addresses that attention/backward used, for {LENGTH} tokens in tiles of {TILE}.",
    )


def _draw_scheme(axes: Axes, corner: Point, scheme: Scheme, tile: int) -> None:
    (x, y), gap, thick = corner, 0.2, 0.6
    products = f"{len(scheme.products)} matmuls: {', '.join(scheme.products)}"
    label(axes, (x, y - 1.25), scheme.title, ha="left", weight="bold")
    label(axes, (x, y - 0.82), products, ha="left")
    label(axes, (x + TILES / 2, y - 0.25), "keys", color=style.MUTED)
    label(axes, (x - 0.25, y + TILES / 2), "queries", color=style.MUTED, rotation=90)

    def place(own: float, step: float) -> Point:
        return (x + own, y + step) if scheme.by_keys else (x + step, y + own)

    for own, steps in scheme.walks:
        for step in steps:
            box(axes, place(own, step), (1, 1), style.PALE_BLUE if own == tile else style.FAINT)
    steps = scheme.walks[tile].steps
    start, end = place(tile + 0.5, steps[0] + 0.2), place(tile + 0.5, steps[-1] + 0.8)
    arrow(axes, start, end, style.BLUE, lw=2)
    grid(axes, corner, TILES, TILES)

    def cell(at: Point, size: Point, writers: int, written: bool) -> None:
        fill = style.PALE_RED if writers > 1 else style.PALE_BLUE
        box(axes, at, size, fill if written else "none", style.MUTED)
        label(axes, (at[0] + size[0] / 2, at[1] + size[1] / 2), str(writers))

    beyond = TILES + gap
    for row, writers in scheme.dq_writers.items():
        is_written = row in (steps if scheme.by_keys else [tile])
        cell((x + beyond, y + row), (thick, 1), writers, is_written)
    for column, writers in scheme.dk_writers.items():
        cell((x + column, y + beyond), (1, thick), writers, column == tile)
    if scheme.dq_writers:
        label(axes, (x + beyond + thick / 2, y - 0.25), "dq")
    if scheme.dk_writers:
        label(axes, (x + TILES / 2, y + beyond + thick + 0.3), "dk and dv")


def loss_scale() -> Panel:
    controls = {"power": Control("loss scale: 2 to the", SCALE_POWERS, slider=True)}
    return Panel("Gradients in FP16's range", _draw_loss_scale, controls, height=4.2)


def _draw_loss_scale(figure: Figure, power: int) -> None:
    left, right = figure.subplots(1, 2, width_ratios=(1.5, 1))
    _draw_magnitudes(left, power)
    _draw_errors(right, power)
    result = outcome("fp16", power)
    fate = (
        f"{result.not_finite:.0%} of the gradients are infinite or NaN"
        if result.not_finite
        else f"{result.zeros:.0%} of the gradients are 0, and the error is "
        f"{rounded(100 * result.error, 2)}%"
    )
    style.headline(figure, f"In FP16 with a loss scale of {_two_to_the(power)}, {fate}")
    style.footnote(
        figure,
        f"attention/backward against float64, on {LENGTH} random tokens. Before scaling, dout is "
        f"about {_two_to_the(GRADIENT_POWER)}. The error is the norm of the difference, over that "
        "of the exact gradients.",
    )


def _draw_magnitudes(axes: Axes, power: int) -> None:
    edges = np.arange(-36, 29)
    zero, normal, largest = (math.log2(x) for x in (LEAST_FP16 / 2, FP16.tiny, FP16.max))
    zones = {
        "becomes\n0": (edges[0], zero, style.PALE_RED),
        "loses\nbits": (zero, normal, style.PALE_ORANGE),
        "all 11 bits": (normal, largest, "white"),
        "becomes\ninfinite": (largest, edges[-1], style.PALE_RED),
    }
    for name, (low, high, fill) in zones.items():
        axes.axvspan(low, high, color=fill, lw=0, zorder=0)
        label(axes, ((low + high) / 2, 39), name, va="top", size=9)

    def shares(values: torch.Tensor) -> list[float]:
        counts, _ = np.histogram(values.abs().log2(), edges)
        return [100 * count / values.numel() for count in counts]

    exact, color = outcome("fp16", power).exact, style.color_of(BACKWARD.name)
    axes.stairs(shares(exact), edges, fill=True, color=color, alpha=0.75, label="dq, dk and dv")
    axes.stairs(shares(scaled_grad_out(power)), edges, color=style.INK, label="dout")
    _mark_powers(axes, range(-32, 25, 8))
    axes.set(xlim=edges[[0, -1]], ylim=(0, 40), xlabel="magnitude", ylabel="% of the values")
    axes.set_title("Where the exact values lie in FP16")
    axes.legend(loc="center", bbox_to_anchor=(0.64 if power < 16 else 0.18, 0.6), frameon=True)


def _draw_errors(axes: Axes, power: int) -> None:
    for dtype, color in (("fp16", style.color_of(BACKWARD.name)), ("bf16", style.GREEN)):
        errors = [100 * outcome(dtype, each).error for each in SCALE_POWERS]
        axes.plot(SCALE_POWERS, errors, "o-", color=color, label=dtype.upper())
    overflows = [each for each in SCALE_POWERS if outcome("fp16", each).not_finite]
    low, high = overflows[0] - SCALE_POWERS.step / 2, overflows[-1] + SCALE_POWERS.step / 2
    axes.axvspan(low, high, color=style.PALE_RED, lw=0, zorder=0)
    label(axes, ((low + high) / 2, 10), "FP16 overflows", rotation=90, size=9)
    axes.axvline(power, color=style.MUTED, ls=":", zorder=0)
    style.log_axis(axes, "error, %")
    _mark_powers(axes, SCALE_POWERS[::2])
    axes.set(
        title="The error at each scale", xlabel="loss scale", xlim=(-2, high), ylim=(0.01, 100)
    )
    axes.legend(loc="upper center", frameon=True)


def _mark_powers(axes: Axes, powers: Sequence[int]) -> None:
    axes.set_xticks(powers, [_two_to_the(power) for power in powers])


def _two_to_the(power: int) -> str:
    return "2" + str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


PICTURES = {
    "weights_made_again": weights_made_again,
    "two_passes": two_passes,
    "taking_turns": taking_turns,
    "one_pass_gain": one_pass_gain,
    "loss_scale": loss_scale,
}
