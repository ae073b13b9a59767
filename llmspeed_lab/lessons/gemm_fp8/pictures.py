"""Lesson 31: the three 8-bit grids, how far an outlier reaches, and the short accumulator."""

import functools

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.registry import family, stage
from llmspeed_lab.families.gemm import E4M3, STEP_K, accumulator
from llmspeed_lab.lessons.drawing.shapes import box, canvas, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.progress import progress
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

FORMATS = {"int8": torch.int8, "e4m3": E4M3, "e5m2": torch.float8_e5m2}
TOKENS, CHANNELS = 8, 512
OUTLIER_AT = (2, 200)
OUTLIERS = (10, 100, 1_000, 10_000, 100_000, 1_000_000)
BLOCKS = {"tensor": (TOKENS, CHANNELS), "row": (1, CHANNELS), "1×128": (1, STEP_K)}

KEPT_BITS = 14
FACTORS = (1.875, 1.375)  # two e4m3 numbers whose product needs all of its eight bits
SUM_EXPONENTS = (7, 9, 11, 13, 15)
EXPERIMENT = accumulator.fp8_accumulator_percent.__name__

_COLORS = {
    "int8": style.color_of("gemm/int8"),
    "e4m3": style.color_of("gemm/fp8"),
    "e5m2": style.RED,
}
_HIGHEST_BIT, _LOWEST_BIT = max(SUM_EXPONENTS), -6


def positive_numbers(name: str) -> torch.Tensor:
    numbers = torch.arange(1, 128, dtype=torch.uint8).view(FORMATS[name]).float()
    return numbers[numbers.isfinite()]


def stored(x: torch.Tensor, name: str, block: tuple[int, int]) -> torch.Tensor:
    """What is left of x when each block's largest magnitude becomes the format's largest number."""
    blocks = x.view(len(x) // block[0], block[0], -1, block[1])
    scales = blocks.abs().amax((1, 3), keepdim=True) / positive_numbers(name).max()
    scaled = blocks / scales
    rounded = scaled.round() if name == "int8" else scaled.to(FORMATS[name]).float()
    return (rounded * scales).view_as(x)


def errors_beside(outlier: float, name: str, block: tuple[int, int]) -> torch.Tensor:
    """Of random normal values, as a share of each, when one of them is `outlier`."""
    x = torch.randn(TOKENS, CHANNELS, generator=torch.Generator().manual_seed(0))
    x[OUTLIER_AT] = outlier
    return (stored(x, name, block) / x - 1).abs()


@functools.cache
def gains() -> dict[int, float]:
    """By a sum's exponent, how much it grows when the emulator adds the product of FACTORS."""
    a, b = torch.zeros(2, accumulator.SIDE, STEP_K)
    sums = 2.0 ** torch.tensor(SUM_EXPONENTS)
    a[: len(sums), 0], b[0, 0] = sums / 256, 256  # no one e4m3 number is as large as the sums
    a[:, 1], b[0, 1] = FACTORS
    after = accumulator.unscaled_product(a.to(E4M3), b.to(E4M3), STEP_K)[: len(sums), 0]
    return dict(zip(SUM_EXPONENTS, (after - sums).tolist(), strict=True))


def shortfalls() -> tuple[dict[str, float], str]:
    """The accumulator's experiment from the best source that there is, and which that was."""
    speeds = speeds_for(family("fp8").headline, Contender.of(stage("gemm/fp8")))
    if speeds.is_live or EXPERIMENT in recorded().experiments:
        return speeds.experiment(EXPERIMENT), speeds.provenance()
    return _modelled_shortfalls(), "Not measured: this is the emulator's model of Hopper."


@functools.cache
def _modelled_shortfalls() -> dict[str, float]:
    with progress("Adding up on the emulator ..."):
        return accumulator.fp8_accumulator_percent(torch.device("cpu"))


def _draw_grids(figure: Figure) -> None:
    ticks, errors = figure.subplots(2, sharex=True, height_ratios=(2, 3))
    for height, (name, color) in enumerate(_COLORS.items()):
        numbers = positive_numbers(name)
        shares = numbers / numbers.max()
        ticks.vlines(shares, height - 0.35, height + 0.35, color, lw=0.8)
        # Rounding is at its worst halfway between two numbers, the first of which is zero.
        below = torch.cat([torch.zeros(1), shares[:-1]])
        halfway = (below + shares) / 2
        errors.plot([1e-11, *halfway], [100, *(100 * (1 - below / halfway))], color=color)
    ticks.set_yticks(range(len(FORMATS)), list(FORMATS))
    for text, color in zip(ticks.get_yticklabels(), _COLORS.values(), strict=True):
        text.set(color=color, size=10, weight="bold")
    ticks.yaxis.set_inverted(True)
    ticks.tick_params(axis="y", length=0)
    ticks.spines["left"].set_visible(False)
    style.log_axis(errors, "worst rounding error, %")
    errors.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    errors.set(xscale="log", xlim=(5e-11, 1.3), xlabel="a value, as a share of the largest")
    powers = range(0, 11, 2)
    names = ["1", "1/100", "1/10,000", "1/million", "1/100 million", "1/10 billion"]
    errors.set_xticks([10.0**-power for power in powers], names)
    errors.minorticks_off()
    style.headline(figure, "Three 8-bit formats: the more range, the less precision")
    style.footnote(
        figure,
        "Above, every positive number of each format, scaled so that the largest is 1. Below, the "
        "error halfway between two neighbours. At 100%, a value is rounded to zero.",
    )


def _draw_reach(figure: Figure, name: str, outlier: int) -> None:
    plots = figure.subplots(len(BLOCKS), sharex=True)
    for axes, (scope, block) in zip(plots, BLOCKS.items(), strict=True):
        errors = errors_beside(outlier, name, block).numpy()
        image = axes.imshow(
            100 * errors, cmap="Oranges", vmin=0, vmax=100, aspect="auto", interpolation="nearest"
        )
        for row in range(0, TOKENS, block[0]):
            for col in range(0, CHANNELS, block[1]):
                box(axes, (col - 0.5, row - 0.5), block[::-1], edge=style.MUTED, lw=0.6)
        axes.plot(*OUTLIER_AT[::-1], "*", color=style.INK, mec="white", ms=12)
        lost = int((errors == 1).sum())
        title = f"A scale per {scope}: {lost:,} of {errors.size:,} values became zero"
        axes.set(title=title, ylabel="token", yticks=[])
    plots[-1].set(xlabel="input channel", xticks=range(0, CHANNELS, STEP_K))
    figure.colorbar(image, ax=plots, label="error, % of the value")
    style.headline(figure, f"What one value of {outlier:,} does to those around it, in {name}")
    style.footnote(figure, "The star is that value. The others are random normal.")


def _draw_bits(figure: Figure) -> None:
    product, places = FACTORS[0] * FACTORS[1], _HIGHEST_BIT - _LOWEST_BIT + 1
    axes = canvas(figure, places + 12, 2.7 * len(SUM_EXPONENTS))
    for number, (exponent, gain) in enumerate(gains().items()):
        top, last_kept = 2.7 * number, exponent - KEPT_BITS + 1
        box(axes, (_column_of(exponent), top), (KEPT_BITS, 2), style.PALE_BLUE)
        _draw_binary(axes, top + 0.5, 2**exponent, range(last_kept, exponent + 1), last_kept)
        _draw_binary(axes, top + 1.5, product, range(_LOWEST_BIT, 2), last_kept)
        label(axes, (3.8, top + 0.5), f"{2**exponent:,}", ha="right")
        label(axes, (3.8, top + 1.5), f"+ {product:.3f}", ha="right")
        outcome = f"adds {gain:.3f}: {1 - gain / product:.1%} lost"
        label(axes, (places + 5.3, top + 1.5), outcome, ha="left")
    axes.axvline(_column_of(-1), color=style.MUTED, lw=0.8, ls=":")
    style.headline(figure, "The larger the accumulator, the more of each product is truncated")
    style.footnote(
        figure,
        f"The same product, {FACTORS[0]} × {FACTORS[1]}, is added to five accumulators. The "
        f"dotted line is the binary point. The {KEPT_BITS} shaded bits are kept, and the red ones "
        "dropped. The results are those of the emulator's model of Hopper.",
    )


def _column_of(bit: int) -> float:
    return 4.5 + _HIGHEST_BIT - bit


def _draw_binary(axes: Axes, y: float, value: float, bits: range, last_kept: int) -> None:
    for bit in bits:
        digit = int(value / 2**bit) % 2
        color = style.INK if bit >= last_kept else style.RED
        weight = "bold" if digit else "normal"
        label(axes, (_column_of(bit) + 0.5, y), str(digit), color=color, weight=weight)


def _draw_shortfalls(figure: Figure) -> None:
    found, provenance = shortfalls()
    axes = figure.subplots()
    lines = {
        "never": ("left in the tensor cores", style.RED, (-10, 8)),
        "every 128": ("promoted to FP32 every 128", _COLORS["e4m3"], (0, -14)),
    }
    offsets: dict[tuple[int, float], tuple[int, int]] = {}  # one label where the lines meet
    for move, (name, color, offset) in lines.items():
        percents = [found[f"K={depth}, {move}"] for depth in accumulator.DEPTHS]
        axes.plot(accumulator.DEPTHS, percents, "o-", color=color, label=name)
        offsets |= dict.fromkeys(zip(accumulator.DEPTHS, percents, strict=True), offset)
    for point, offset in offsets.items():
        text = f"{point[1]:.2g}%"
        axes.annotate(text, point, offset, textcoords="offset points", ha="center", size=9)
    style.size_axis(axes, accumulator.DEPTHS, "K, the number of products in a sum")
    style.log_axis(axes, "short of the exact sum, %")
    axes.margins(x=0.07, y=0.15)
    figure.legend(loc="outside right center")
    style.headline(figure, "What the 14-bit accumulator loses on positive products")
    style.footnote(
        figure,
        f"{provenance} The mean of {accumulator.SIDE}×{accumulator.SIDE} sums, against float64 on "
        "the same e4m3 values: the magnitudes of random normal ones.",
    )


def _reach_panel() -> Panel:
    controls = {
        "name": Control("format", list(FORMATS), "e4m3"),
        "outlier": Control("outlier", OUTLIERS, 100_000, slider=True),
    }
    return Panel("How far an outlier reaches", _draw_reach, controls, height=4.8)


PICTURES = {
    "byte_grids": lambda: Panel("The values of int8, e4m3 and e5m2", _draw_grids, height=4.4),
    "outlier_reach": _reach_panel,
    "accumulator_bits": lambda: Panel(
        "The bits that the accumulator keeps", _draw_bits, height=4.3
    ),
    "accumulator_error": lambda: Panel("The 14-bit accumulator's error", _draw_shortfalls),
}
