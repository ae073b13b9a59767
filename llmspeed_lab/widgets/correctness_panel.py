"""The correctness panel: error against float64, where it lies, and why so much is allowed."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.suites import EIGHT_BIT_FAMILIES
from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case, GroupedCase, Int8Case
from llmspeed_lab.measure.accuracy import Comparison, compare, judge
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.peers import true_fp32
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import (
    Measurable,
    Topic,
    describe_device,
    device_for,
    topic_of,
)


@dataclass(frozen=True)
class _Family:
    shapes: Control
    switches: dict[str, str]  # the case's fields that the reader can turn on, with their labels
    case: Callable[..., Case]  # of a shape's sizes, the dtype and the switches
    rows_and_columns: tuple[str, str]
    slack: Callable[[Any], str]  # what a stage is allowed besides the rounding of its result
    row_axis: int = -2  # of the result, in the map of errors


def _attention_slack(case: Case) -> str:
    return (
        f"the effect of rounding its weights to {case.dtype}, plus that of FP32's error in the "
        "scores, which grows with their size."
    )


def _decode_slack(case: DecodeCase) -> str:
    reference = " Float64 and PyTorch read what the FP8 cache holds."
    return _attention_slack(case) + reference * case.fp8


def _fp8_slack(case: Case) -> str:
    return (
        "what the short accumulator cuts off 128 products: 2⁻¹³ of 128 × its value, and of 8 × the "
        "steps' sums of |a| × |b|, added like a random walk. Float64 and PyTorch multiply the "
        "dequantised operands, so quantising's own error is not in this."
    )


def _uneven_groups(m: int, n: int, k: int, dtype: str, along_k: bool) -> GroupedCase:
    """Four groups, of which one is empty. Along K they take 256, 0, 128 and 128 columns."""
    if along_k:
        return GroupedCase((256, 0, 128, 128), n, m, dtype, along_k)
    return GroupedCase((m // 8, 0, m - m // 8 - m // 4, m // 4), n, k, dtype)


_BYTE_SHAPES = Control("M×N×K", [(100, 130, 301), (128, 256, 128), (17, 33, 7), (1, 64, 2048)])
_FAMILIES = {
    "gemm": _Family(
        Control("M×N×K", [(100, 130, 201), (128, 128, 128), (17, 33, 7), (1, 64, 4096)]),
        {},
        GemmCase,
        ("row", "column"),
        lambda case: (
            f"the roundings of {case.k} additions in FP32, which add up like a random walk: "
            "(4 + √K) × 1.2e-07 of the sum of |a| × |b|."
        ),
    ),
    "attention": _Family(
        Control("length×head_dim", [(150, 64), (256, 64), (65, 40), (100, 128)]),
        {"causal": "causal"},
        functools.partial(AttentionCase, 1, 2),
        ("query", "dimension"),
        _attention_slack,
    ),
    "backward": _Family(
        Control("length×head_dim", [(100, 64), (128, 64), (65, 40), (70, 128)]),
        {"causal": "causal"},
        functools.partial(BackwardCase, 1, 2),
        ("token, in any gradient", "dimension"),
        lambda case: (
            f"the effect of rounding the weights and the scores' gradients to {case.dtype}, plus "
            "that of the errors in the forward's result and in FP32's scores."
        ),
    ),
    "int8": _Family(
        _BYTE_SHAPES, {"row_major_b": "b row-major"}, Int8Case, ("row", "column"), lambda case: ""
    ),
    "fp8": _Family(_BYTE_SHAPES, {}, Fp8Case, ("row", "column"), _fp8_slack),
    "grouped": _Family(
        Control("M×N×K", [(200, 130, 201), (64, 256, 128), (17, 33, 7)]),
        {"along_k": "groups along K"},
        _uneven_groups,
        ("row", "column"),
        _fp8_slack,
    ),
    "kv_cache": _Family(
        Control("length×head_dim", [(75, 128), (256, 128), (1, 128), (150, 64)]),
        {"symmetric": "symmetric"},
        functools.partial(CacheCase, 1, 2),
        ("token", "dimension"),
        lambda case: (
            "half a step of e4m3 at its row's scale: up to 1/16 of its distance from the shift."
        ),
    ),
    "decode": _Family(
        Control("length×head_dim", [(333, 128), (1024, 128), (1, 128), (150, 64)]),
        {"fp8": "FP8 cache"},
        functools.partial(DecodeCase, 2, heads=8, kv_heads=2),
        ("query head", "dimension"),
        _decode_slack,
        row_axis=1,
    ),
}
_SCALES = Control("input scale", [0.01, 1, 10, 100], default=1, slider=True)
_OVERFLOW_COLOR = "#999999"
_MEASURED_SLACK = (
    "how far rounding inside a kernel can move it, which is found as lab.compare finds it: by "
    "nudging the inputs in float64."
)


class Verdict(NamedTuple):
    case: Case
    comparison: Comparison
    pytorchs: Comparison  # of PyTorch's own op, on the same inputs
    result: torch.Tensor

    @property
    def passed(self) -> bool:
        return self.comparison.passed

    @property
    def wrong(self) -> int:
        return int((self.comparison.ratios > 1).sum())

    def __str__(self) -> str:
        total, overflows = self.result.numel(), self.comparison.overflows
        if self.wrong:
            also = f", and {overflows:,} others overflow" if overflows else ""
            return f"{self.wrong:,} of {total:,} elements are WRONG{also}"
        if overflows:
            rest = ", and the others are within their tolerance" if overflows < total else ""
            return f"{overflows:,} of {total:,} elements overflow to infinity{rest}"
        return "every element is within its tolerance"


def correctness(
    fn: Measurable, *, family: str | None = None, dtype: str | torch.dtype | None = None
) -> Panel:
    """Check a stage, or any `fn(a, b)` or `fn(q, k, v, is_causal=False)`, against float64."""
    topic = topic_of(fn, family, dtype, baseline=None)
    kind = _FAMILIES[topic.family]
    controls = {"shape": kind.shapes, "dtype": topic.dtype_control}
    controls |= {name: Control(label, [False, True]) for name, label in kind.switches.items()}
    title = f"{topic.label} against float64"
    return Panel(title, functools.partial(_draw, topic), controls | {"scale": _SCALES}, height=4.1)


def _has_derived_tolerance(contender: Contender, case: Case) -> bool:
    """Where we know the arithmetic, we can hold it to a tighter bound than `compare` can.

    A cache's tolerance is its format's, whoever wrote it.
    """
    stage = contender.stage
    return isinstance(case, CacheCase) or bool(stage and not stage.edit)


def _verdict_on(contender: Contender, case: Case, inputs: Inputs) -> Verdict:
    with true_fp32(), torch.no_grad():
        own = case.reference(*inputs)
        result = contender.bound_to(case)(*(x.clone() for x in inputs))
        if not isinstance(result, torch.Tensor):
            raise InputError(
                f"{contender.name} returned {type(result).__name__}, but as {case.op} it must "
                "return one tensor"
            )
        if _has_derived_tolerance(contender, case):
            expected = case.expected(*inputs)
            return Verdict(case, judge(result, expected), judge(own, expected), result)
        ours = compare(lambda *_: result, case.reference, *inputs)
        return Verdict(case, ours, compare(lambda *_: own, case.reference, *inputs), result)


def _draw(
    topic: Topic, figure: Figure, shape: Any, dtype: str, scale: float, **switches: bool
) -> Verdict:
    family = _FAMILIES[topic.family]
    case = family.case(*shape, dtype=dtype, **switches)
    contender = topic.contender
    device = device_for(contender, case)
    inputs = tuple(x.to(device) for x in case.make_inputs("cpu", scale=scale))
    verdict = _verdict_on(contender, case, inputs)

    style.headline(figure, f"{topic.label}: {verdict}")
    bars, error_map = figure.subplots(1, 2, width_ratios=(1, 1.15))
    _draw_worst_elements(bars, contender.name, verdict)
    _draw_error_map(error_map, verdict, family)

    origin = "random normal inputs"
    if topic.family in EIGHT_BIT_FAMILIES:
        origin = "quantised from random normal values"
    overflow = ""
    if verdict.comparison.overflows:
        largest = torch.finfo(verdict.result.dtype).max
        overflow = f" Grey results are past {largest:,g}, and so rightly infinite."
    slack = family.slack(case) if _has_derived_tolerance(contender, case) else _MEASURED_SLACK
    style.footnote(
        figure,
        f"{case}, {origin} times {scale}, run on {describe_device(device)}.{overflow}\n"
        + _describe_tolerance(verdict.result.dtype, slack),
    )
    return verdict


def _describe_tolerance(dtype: torch.dtype, slack: str) -> str:
    if not dtype.is_floating_point:
        return "Integer sums are not rounded, so the tolerance is zero."
    step = f"one step of the result's dtype ({torch.finfo(dtype).eps:.1e} of its value)"
    return f"Each element may be off by {step}" + (f", plus {slack}" if slack else ".")


def _draw_worst_elements(axes: Axes, name: str, verdict: Verdict) -> None:
    """Not the largest error, which may be allowed where a smaller one is not."""
    values = [
        float(figures.flatten()[each.ratios.argmax()])
        for each in (verdict.comparison, verdict.pytorchs)
        for figures in (each.errors, each.tolerances)
    ]
    longest = max(filter(np.isfinite, values), default=0) or 1
    places, lengths = (0, 0.75, 2, 2.75), np.nan_to_num(values, posinf=2 * longest)
    colors = (style.color_of(name), style.FAINT, style.MUTED, style.FAINT)
    bars = axes.barh(places, lengths, color=colors, height=0.66)
    labels = [f"{value:.1e}" if np.isfinite(value) else "NaN or inf" for value in values]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.set_yticks(places, (name, "allowed there", "PyTorch's own", "allowed there"))
    axes.tick_params(axis="y", length=0)
    axes.set(title="Worst element, for its tolerance", xlabel="absolute error against float64")
    axes.set(xlim=(0, 1.35 * (lengths.max() or 1)), ylim=(3.3, -0.55))
    axes.ticklabel_format(axis="x", style="sci", scilimits=(-2, 3))


def _draw_error_map(axes: Axes, verdict: Verdict, family: _Family) -> None:
    def flattened(values: torch.Tensor) -> Any:
        planes = values.movedim(family.row_axis, -2)
        return planes.reshape(-1, *planes.shape[-2:]).amax(0).cpu().numpy()

    ours = verdict.comparison
    ratios = flattened(ours.ratios.clamp(max=2))
    overflowed = flattened(verdict.result.double().isinf()) & (ratios <= 1)
    colors = colormaps["Blues"].with_extremes(over=style.RED, bad=_OVERFLOW_COLOR)
    top = 1.0 if not ours else max(ours.worst_ratio, 1e-3)
    shown = np.ma.masked_array(ratios, overflowed)
    image = axes.imshow(shown, colors, vmin=0, vmax=top, aspect="auto", interpolation="nearest")
    bar = axes.figure.colorbar(image, extend="neither" if ours else "max")
    bar.set_label("error ÷ tolerance" + ("" if ours else " (red: over 1)"))
    rows, columns = family.rows_and_columns
    axes.set(title="Where it lies: rounding is grain, a bug has edges", xlabel=columns, ylabel=rows)
    axes.locator_params(integer=True, min_n_ticks=1)
