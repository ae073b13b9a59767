"""Lesson 30: what outliers do to a layer's integers, and why bytes cannot be loaded transposed."""

import functools

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from llmspeed_lab.families.gemm import tensor_core_gemm_int8
from llmspeed_lab.lessons.drawing.gemm_traces import LANES
from llmspeed_lab.lessons.drawing.probing import fragment_probes
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

INT8_MAX = 127
TOKENS, OUTPUTS, CHANNELS = 64, 128, 1024
OUTLIER = 7  # the number of the token, output or channel that is larger than the rest
FACTORS = (1, 3, 10, 30, 100)
OUTLIER_TOKEN, OUTLIER_OUTPUT = "an outlier token", "an outlier row of w"
OUTLIER_CHANNEL = "an outlier channel"
PER_TENSOR, PER_ROW, SMOOTHED = "a scale per tensor", "a scale per row", "per row, smoothed"
SQUARE_ROWS, SQUARE_BYTES = 8, 16  # what ldmatrix takes for 8x8

_LINES = {
    PER_TENSOR: (style.MUTED, "o--"),
    PER_ROW: (style.color_of("gemm/int8"), "o-"),
    SMOOTHED: (style.BLUE, "s:"),
}
_SHOWN_TOKENS, _SHOWN_CHANNELS = 16, 32

Pair = tuple[torch.Tensor, torch.Tensor]


def layer(pattern: str, factor: float) -> Pair:
    """Activations x and a weight w, for `x @ w.t()`."""
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(rows, CHANNELS, generator=generator) for rows in (TOKENS, OUTPUTS))
    {OUTLIER_TOKEN: x, OUTLIER_OUTPUT: w, OUTLIER_CHANNEL: x.t()}[pattern][OUTLIER] *= factor
    return x, w


def quantize(x: torch.Tensor, scheme: str) -> Pair:
    largest = x.abs().max() if scheme == PER_TENSOR else x.abs().amax(1)
    scales = largest.reshape(-1, 1) / INT8_MAX
    return (x / scales).round().to(torch.int8), scales


@functools.cache
def layer_error(pattern: str, factor: float, scheme: str) -> float:
    """By medians, so that a few large outputs cannot hide what happened to the others."""
    x, w = layer(pattern, factor)
    exact = x @ w.t()
    if scheme == SMOOTHED:
        balance = (x.abs().amax(0) / w.abs().amax(0)).sqrt()
        x, w = x / balance, w * balance
    (x, x_scales), (w, w_scales) = quantize(x, scheme), quantize(w, scheme)
    out = tensor_core_gemm_int8(x, w.t()) * x_scales * w_scales.t()
    return float((out - exact).abs().median() / exact.abs().median())


@functools.cache
def bytes_by_lane(transposed: bool) -> list[list[tuple[int, int]]]:
    """For each lane, the row and column of the four bytes that ldmatrix gives it from a square."""
    tile = torch.zeros(16, 2 * SQUARE_BYTES, dtype=torch.uint8)
    numbered = torch.arange(SQUARE_ROWS * SQUARE_BYTES).view(SQUARE_ROWS, SQUARE_BYTES)
    tile[:SQUARE_ROWS, :SQUARE_BYTES] = numbered
    pairs = tile.view(torch.float16)
    plain, turned = (torch.zeros(LANES, count, dtype=torch.float16) for count in (8, 4))
    fragment_probes().multiply(pairs, pairs, plain, turned, torch.zeros(LANES, 4))
    registers = (turned if transposed else plain).view(torch.uint8)[:, :4]
    return [[divmod(byte, SQUARE_BYTES) for byte in register] for register in registers.tolist()]


def _draw_integers(figure: Figure, pattern: str, factor: int) -> None:
    x, _ = layer(pattern, factor)
    plots = figure.subplots(1, 2, sharey=True)
    for axes, scheme in zip(plots, (PER_TENSOR, PER_ROW), strict=True):
        sizes = quantize(x, scheme)[0].abs()
        corner = sizes[:_SHOWN_TOKENS, :_SHOWN_CHANNELS]
        image = axes.imshow(corner.numpy(), cmap="Blues", vmin=0, vmax=INT8_MAX)
        rows, cols = (corner == 0).nonzero().t()
        axes.plot(cols, rows, "x", color=style.RED, ms=4)
        zeros = float((sizes == 0).float().mean())
        title = f"{scheme.capitalize()}\nmedian size {sizes.median()}, and {zeros:.0%} are zero"
        axes.set(title=title, xlabel="input channel", yticks=range(0, _SHOWN_TOKENS, 5))
    plots[0].set_ylabel("token")
    figure.colorbar(image, ax=plots, label="size of the integer", ticks=[0, 64, INT8_MAX])
    style.headline(figure, f"The integers that x becomes, with {pattern} of {factor}× the rest")
    style.footnote(
        figure,
        f"A corner of {TOKENS} tokens by {CHANNELS:,} channels, random normal. The figures are of "
        "the whole. A cross is a value that was rounded to zero.",
    )


def _draw_errors(figure: Figure) -> None:
    plots = figure.subplots(1, 3, sharey=True)
    for axes, pattern in zip(plots, (OUTLIER_TOKEN, OUTLIER_OUTPUT, OUTLIER_CHANNEL), strict=True):
        for scheme, (color, line) in _LINES.items():
            if scheme != SMOOTHED or pattern == OUTLIER_CHANNEL:
                percents = [100 * layer_error(pattern, each, scheme) for each in FACTORS]
                axes.plot(FACTORS, percents, line, color=color, label=scheme)
        axes.set_title(pattern.capitalize())
        style.size_axis(axes, FACTORS, "times as large as the rest")
        style.log_axis(axes, "error in the output, %")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.label_outer()
    figure.legend(*plots[-1].get_legend_handles_labels(), loc="outside right center")
    style.headline(figure, "Per-row scales isolate an outlier row, but not an outlier channel")
    style.footnote(
        figure,
        f"The median error over the median output, for {TOKENS} tokens, {OUTPUTS} outputs and "
        f"{CHANNELS:,} input channels, random normal. The matmuls are gemm/int8's, on the "
        "emulator.",
    )


def _draw_registers(figure: Figure, lane: int) -> None:
    axes = canvas(figure, 39, 17)
    _draw_load(axes, (2, 2.6), lane, transposed=False)
    _draw_load(axes, (22.5, 2.6), lane, transposed=True)
    style.headline(figure, "ldmatrix can transpose pairs of bytes, but not single bytes")
    style.footnote(
        figure,
        "One square of b in shared memory, a cell for each byte, and the register that one lane "
        "got from it on the emulator. Colours tell even n from odd. Dark lines mark the 16-bit "
        "elements that ldmatrix sees.",
    )


def _draw_load(axes: Axes, corner: Point, lane: int, *, transposed: bool) -> None:
    left, top = corner
    held = bytes_by_lane(transposed)[lane]
    down, across = "kn" if transposed else "nk"
    pale, strong = (style.PALE_BLUE, style.PALE_ORANGE), (style.BLUE, style.ORANGE)

    title = "Row-major b, by ldmatrix.trans" if transposed else "K-major b, by ldmatrix"
    label(axes, (left, top - 2), title, ha="left", size=10.5)
    label(axes, (left, top - 0.6), f"{across} →", ha="left", color=style.MUTED)
    label(axes, (left - 0.9, top + 0.5), f"{down} ↓", color=style.MUTED)
    for row in range(SQUARE_ROWS):
        for col in range(SQUARE_BYTES):
            n = col if transposed else row
            colors = strong if (row, col) in held else pale
            box(axes, (left + col, top + row), (1, 1), colors[n % 2])
    grid(axes, corner, SQUARE_ROWS, SQUARE_BYTES)
    axes.vlines(
        [left + col for col in range(2, SQUARE_BYTES, 2)], top, top + SQUARE_ROWS, style.MUTED, lw=1
    )

    middle, below = left + SQUARE_BYTES / 2, top + SQUARE_ROWS
    arrow(axes, (middle, below + 0.3), (middle, below + 2))
    label(axes, (middle + 0.5, below + 1.1), f"lane {lane}", ha="left")
    places = held if transposed else [(k, n) for n, k in held]
    for byte, (k, n) in enumerate(places):
        box(axes, (left + 4 * byte, below + 2.3), (4, 1.8), pale[n % 2], style.MUTED)
        label(axes, (left + 4 * byte + 2, below + 3.2), f"k {k}, n {n}")
    is_one_column = len({n for _, n in places}) == 1
    verdict = "four k of one n: what mma wants" if is_one_column else "two n: mma would mix them"
    label(axes, (middle, below + 5.2), verdict, color=style.GREEN if is_one_column else style.RED)


def _integers_panel() -> Panel:
    controls = {
        "pattern": Control("x with", [OUTLIER_TOKEN, OUTLIER_CHANNEL]),
        "factor": Control("times as large", FACTORS, 30, slider=True),
    }
    return Panel("A layer's integers", _draw_integers, controls, height=3.3)


def _registers_panel() -> Panel:
    lane = Control("lane", range(LANES), slider=True)
    return Panel("Bytes through ldmatrix", _draw_registers, {"lane": lane}, height=4.4)


PICTURES = {
    "int8_integers": _integers_panel,
    "int8_error": lambda: Panel("What outliers cost a layer", _draw_errors, height=3.5),
    "bytes_through_ldmatrix": _registers_panel,
}
