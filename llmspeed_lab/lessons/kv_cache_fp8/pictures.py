"""Lesson 41: e4m3's grid, that grid laid over a row, and the error that it costs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.dtypes import E4M3_MAX
from llmspeed_lab.families.attention import dequantize_kv_fp8, quantize_kv_fp8
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

HEAD_DIM, KEYS, QUERIES = 128, 128, 64
INT8_MAX = 127
OUTLIER = 7  # the channel with the largest one
DISTURBANCES = (1, 2, 4, 8, 16, 32)  # in standard deviations of the ordinary values

# The share of the disturbance that each channel gets.
PATTERNS: dict[str, dict[int, float]] = {
    "one outlier": {OUTLIER: 1},
    "outliers of both signs": {OUTLIER: 1, 50: -0.8, 99: 0.4},
    "a common offset": dict.fromkeys(range(HEAD_DIM), 1),
}
SHIFTED, SYMMETRIC, INT8 = "e4m3, scale and shift", "e4m3, symmetric", "int8, scale and shift"
_COLORS = {SHIFTED: style.color_of("kv_cache/fp8"), SYMMETRIC: style.BLUE, INT8: style.MUTED}


def e4m3_numbers() -> torch.Tensor:
    """Those from 0 up. The one byte that follows them is NaN."""
    return torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()


def disturbed(x: torch.Tensor, pattern: str, size: float) -> torch.Tensor:
    shares = torch.tensor([float(PATTERNS[pattern].get(at, 0)) for at in range(HEAD_DIM)])
    return (x + size * shares).half()


def example_row(pattern: str, size: float) -> torch.Tensor:
    (row,) = _normal(1)
    row[..., OUTLIER] = 0  # so that the outlier has the size that the headline gives it
    return disturbed(row, pattern, size)


@functools.cache
def errors(pattern: str, size: float) -> dict[str, tuple[float, float]]:
    """For each format: the error in the keys, and in attention's output as a share of it."""
    q, plain, v = _normal(QUERIES, KEYS, KEYS)
    k, v = disturbed(plain, pattern, size), v.half()
    exact = scaled_dot_product_attention(q, k.float(), v.float())
    found = {}
    for name, stored in _FORMATS.items():
        keys = stored(k)
        out = scaled_dot_product_attention(q, keys, stored(v))
        found[name] = (_rms(keys - k), _rms(out - exact) / _rms(exact))
    return found


def _through_e4m3(x: torch.Tensor, symmetric: bool) -> torch.Tensor:
    return dequantize_kv_fp8(quantize_kv_fp8(x, symmetric), x.dtype).float()


def _through_int8(x: torch.Tensor) -> torch.Tensor:
    low, high = x.float().aminmax(dim=-1, keepdim=True)
    scale, shift = (high - low) / (2 * INT8_MAX), (high + low) / 2
    return ((x - shift) / scale).round() * scale + shift


_FORMATS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    SHIFTED: functools.partial(_through_e4m3, symmetric=False),
    SYMMETRIC: functools.partial(_through_e4m3, symmetric=True),
    INT8: _through_int8,
}


def _normal(*lengths: int) -> list[torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(1, 1, length, HEAD_DIM, generator=generator) for length in lengths]


def _rms(x: torch.Tensor) -> float:
    return float(x.square().mean().sqrt())


def _draw_grid(figure: Figure) -> None:
    numbers, even = e4m3_numbers(), torch.linspace(0, E4M3_MAX, INT8_MAX + 1)
    for axes, end in zip(figure.subplots(3), (E4M3_MAX, 28, 1.75), strict=True):
        for height, (grid, name) in enumerate([(even, INT8), (numbers, SHIFTED)]):
            shown = grid[grid <= end]
            axes.vlines(shown, height - 0.35, height + 0.35, _COLORS[name], lw=1, clip_on=False)
            axes.text(end * 1.015, height, f"{len(shown)} of {len(grid)}", va="center", size=9)
        if end > 2:
            axes.axvspan(0, end / 16, color=style.PALE_BLUE, lw=0, zorder=0)
        axes.set(xlim=(0, end), ylim=(-0.5, 1.5))
        axes.set_xticks(ticks := [end * i / 7 for i in range(8)], [f"{at:g}" for at in ticks])
        axes.set_yticks([0, 1], ["int8", "e4m3"])
        axes.tick_params(axis="y", length=0, pad=6)
        axes.spines["left"].set_visible(False)
    style.headline(figure, "Two ways to spend a byte: int8 is even, and e4m3 crowds around zero")
    style.footnote(
        figure,
        "Each line magnifies the shaded sixteenth of the one above. int8 is scaled to end at 448 "
        "too. The negative halves are mirror images.",
    )


def _draw_row(figure: Figure, pattern: str, size: int) -> None:
    x = example_row(pattern, size)
    plots = figure.subplots(1, 2, sharey=True)
    for axes, name in zip(plots, (SYMMETRIC, SHIFTED), strict=True):
        _draw_row_on_grid(axes, x, name)
    middle = float(x.median())
    plots[0].set(ylim=(middle - 3.5, middle + 3.5), ylabel="value")
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside right center")
    style.headline(figure, f"One key, with {pattern} of {size}, on the grid that the kernel chose")
    style.footnote(
        figure,
        "Grey lines are the values that the cache can hold for this row. The view is of the "
        "ordinary values: outliers lie outside it. Errors are root mean squares over the row.",
    )


def _draw_row_on_grid(axes: Axes, x: torch.Tensor, name: str) -> None:
    cache = quantize_kv_fp8(x, symmetric=name == SYMMETRIC)
    scale, shift = [*cache.factors.flatten().tolist(), 0.0][:2]
    given, stored = x.flatten().float(), dequantize_kv_fp8(cache, x.dtype).flatten().float()
    levels = torch.cat([-e4m3_numbers(), e4m3_numbers()]) * scale + shift
    channels = range(HEAD_DIM)
    axes.hlines(levels, -1, HEAD_DIM, "#CCCCCC", lw=0.6, zorder=0)
    axes.vlines(channels, given, stored, style.RED, lw=1, label="error")
    axes.plot(channels, given, "o", color=style.INK, ms=1.8, label="given", zorder=3)
    axes.plot(channels, stored, "o", color=style.GREEN, ms=4, label="stored")
    title = f"{name}\nscale {scale:.2g}, shift {shift:.3g}: error {_rms(stored - given):.3f}"
    axes.set(title=title, xlabel="channel", xlim=(-1, HEAD_DIM))


def _draw_errors(figure: Figure) -> None:
    plots = figure.subplots(2, len(PATTERNS), sharex=True, sharey="row")
    for (keys, output), pattern in zip(plots.T, PATTERNS, strict=True):
        for name, color in _COLORS.items():
            found = [errors(pattern, size)[name] for size in DISTURBANCES]
            line = "o--" if name == INT8 else "o-"
            width = 3.5 if name == SHIFTED else 1.5  # it often lies under the symmetric one
            look: dict[str, Any] = dict(color=color, lw=width, ms=3 + 1.5 * width)
            keys.plot(DISTURBANCES, [e for e, _ in found], line, label=name, **look)
            output.plot(DISTURBANCES, [100 * e for _, e in found], line, **look)
        keys.set_title(pattern.capitalize())
        style.size_axis(output, DISTURBANCES, "size of the disturbance")
        style.log_axis(keys, "error in the keys")
        style.log_axis(output, "error in the output, %")
    for axes in plots.flat:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.label_outer()
    figure.legend(*plots[0, 0].get_legend_handles_labels(), loc="outside right center")
    style.headline(figure, "With a shift, e4m3 minds neither one outlier nor an offset")
    style.footnote(
        figure,
        f"Root mean square errors. {QUERIES} queries attend in FP32 to {KEYS} keys and values, "
        "all random normal, with the disturbance added to every key. e4m3 is the real kernel on "
        "the emulator; int8 is computed in PyTorch, for comparison.",
    )


def _row_panel() -> Panel:
    controls = {
        "pattern": Control("row with", list(PATTERNS), "a common offset"),
        "size": Control("size", (0, *DISTURBANCES), 16, slider=True),
    }
    return Panel("A row on its grid", _draw_row, controls, height=4.2)


PICTURES = {
    "e4m3_grid": lambda: Panel("The numbers of e4m3", _draw_grid, height=3.4),
    "row_on_grid": _row_panel,
    "cache_error": lambda: Panel("What an 8-bit cache costs", _draw_errors, height=4.8),
}
