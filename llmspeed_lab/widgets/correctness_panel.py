"""The correctness panel: error against float64, where it lies, and why so much is allowed."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.core.case import Case, Inputs
from llmspeed_lab.core.views import Checks
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.accuracy import Comparison, Standard, judge
from llmspeed_lab.measure.calls import Arguments
from llmspeed_lab.measure.op import OpCase, result_name
from llmspeed_lab.measure.tf32 import true_fp32
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import (
    FamilyLike,
    Measurable,
    Topic,
    describe_device,
    device_for,
    topic_of,
)

_SCALES = Control("input scale", [0.01, 1, 10, 100], default=1, slider=True)
_WORST = "the worst"
_OVERFLOW_COLOR = "#999999"
_MEASURED_SLACK = (
    "how far rounding inside a kernel can move it, which is found as lab.compare finds it: by "
    "perturbing the inputs in float64."
)


class Verdict(NamedTuple):
    case: Case
    comparison: Comparison
    pytorchs: Comparison  # of PyTorch's own op, on the same inputs
    result: torch.Tensor
    pytorchs_result: torch.Tensor
    exact: torch.Tensor
    # For several results, a verdict on each. The tensors above are then those of the worst.
    parts: Mapping[str, "Verdict"] = MappingProxyType({})

    @property
    def passed(self) -> bool:
        return self.comparison.passed

    @property
    def wrong(self) -> int:
        return int((self.comparison.ratios > 1).sum())

    def __str__(self) -> str:
        total, overflows = self.comparison.ratios.numel(), self.comparison.overflows
        if self.wrong:
            also = f", and {overflows:,} others overflow" if overflows else ""
            where = " and ".join(name for name, part in self.parts.items() if part.wrong)
            return f"{self.wrong:,} of {total:,} elements are WRONG{where and f' in {where}'}{also}"
        if overflows:
            rest = ", and the others are within their tolerance" if overflows < total else ""
            return f"{overflows:,} of {total:,} elements overflow to infinity{rest}"
        return "every element is within its tolerance"


def correctness(
    fn: Measurable, *, family: FamilyLike | None = None, dtype: str | torch.dtype | None = None
) -> Panel:
    """Check a stage or a callable against float64. For an op of your own, `family` is an `Op`."""
    topic = topic_of(fn, family, dtype, baseline=None)
    checks = topic.family.checks
    controls = {"shape": Control(checks.label, checks.shapes), "dtype": topic.dtype_control}
    controls |= {name: Control(label, [False, True]) for name, label in checks.switches.items()}
    title = f"{topic.label} against float64"
    controls |= {"scale": _SCALES} if checks.scaled else {}
    if isinstance(case := topic.family.headline, OpCase) and len(case.outline.results) > 1:
        controls["result"] = Control("show", [_WORST, *map(result_name, case.outline.results)])
    return Panel(title, functools.partial(_draw, topic), controls, height=4.1)


def _has_derived_tolerance(topic: Topic) -> bool:
    """Where we know the arithmetic, we can hold it to a tighter bound than `compare` can."""
    stage = topic.contender.stage
    return topic.family.checks.same_for_all or bool(stage and not stage.edit)


def verdict_on(topic: Topic, shape: Any, dtype: str, scale: float = 1, **switches: bool) -> Verdict:
    checks = topic.family.checks
    if checks.case:
        case = checks.case(*shape, dtype=dtype, **switches)
    else:
        case = topic.family.case(dtype, None, **switches).sample(shape[0], 1)
    device = device_for(topic.contender, case)
    with true_fp32(), torch.no_grad():
        if isinstance(case, OpCase):
            return _verdict_on_op(topic, case, case.make_inputs(device, scale=scale))
        inputs = tuple(x.to(device) for x in case.make_inputs("cpu", scale=scale))
        return _verdict_on_one_tensor(topic, case, inputs)


def _verdict_on_one_tensor(topic: Topic, case: Case, inputs: Inputs) -> Verdict:
    contender, own = topic.contender, case.reference(*inputs)
    result = contender.bound_to(case)(*(x.clone() for x in inputs))
    if not isinstance(result, torch.Tensor):
        raise InputError(
            f"{contender.name} returned {type(result).__name__}, but as {topic.family.op} it "
            "must return one tensor"
        )
    if _has_derived_tolerance(topic):
        expected = case.expected(*inputs)
        ours, theirs = judge(result, expected), judge(own, expected)
        return Verdict(case, ours, theirs, result, own, expected.exact)
    standard = Standard(case.reference, Arguments(inputs, {}))
    ours, theirs = standard.judge({"": result}), standard.judge({"": own})
    return Verdict(case, ours, theirs, result, own, standard.exact[""])


def _verdict_on_op(topic: Topic, case: OpCase, inputs: Inputs) -> Verdict:
    standard = Standard(case.reference, Arguments(inputs, {}))
    results, owns = map(standard.results_of, (topic.contender.bound_to(case), case.reference))
    ours = standard.judge(results)
    theirs = standard.judge({place: owns[place] for place in results})
    if case.outline.is_random and not ours:
        raise InputError(
            f"the reference of {topic.family.op} draws random numbers, and {topic.contender.name} "
            "is either wrong or draws others. To tell which, draw them in inputs, and pass them to "
            "both as an argument"
        )
    pairs = zip(results, ours.parts or [ours], theirs.parts or [theirs], strict=True)
    parts = {
        result_name(place): Verdict(case, a, b, results[place], owns[place], standard.exact[place])
        for place, a, b in pairs
    }
    worst = max(parts.values(), key=lambda each: (each.comparison.worst_ratio, each.result.numel()))
    if len(parts) == 1:
        return worst
    return worst._replace(comparison=ours, pytorchs=theirs, parts=parts)


def _draw(
    topic: Topic,
    figure: Figure,
    shape: Any,
    dtype: str,
    scale: float = 1,
    result: str = _WORST,
    **switches: bool,
) -> Verdict:
    checks, contender = topic.family.checks, topic.contender
    verdict = whole = verdict_on(topic, shape, dtype, scale, **switches)
    case, device, shown = whole.case, whole.result.device, ""
    if whole.parts:
        worst = next(name for name, part in whole.parts.items() if part.result is whole.result)
        name = worst if result == _WORST else result
        verdict, shown = whole.parts[name], f" Shown: {name}."

    style.headline(figure, f"{topic.label}: {whole}")
    if not verdict.result.numel():
        style.note_instead(figure.subplots(), "This result has no elements.")
    elif verdict.result.ndim == 1 and not verdict.result.is_floating_point():
        _draw_choices(figure.subplots(), contender.name, verdict, checks)
    else:
        bars, right = figure.subplots(1, 2, width_ratios=(1, 1.15))
        _draw_worst_elements(bars, contender.name, verdict)
        if verdict.result.ndim:
            _draw_error_map(right, verdict, checks)
        else:
            _draw_values(right, contender.name, verdict)

    overflow = ""
    if verdict.comparison.overflows:
        largest = torch.finfo(verdict.result.dtype).max
        overflow = f" Grey results are past {largest:,g}, and so correctly infinite."
    is_derived = _has_derived_tolerance(topic) or not verdict.result.is_floating_point()
    slack = case.describe_slack() if is_derived else _MEASURED_SLACK
    inputs_text = checks.inputs + f" times {scale}" * checks.scaled
    if isinstance(case, OpCase):
        inputs_text = f"on {case.outline.arguments}" + f" with floats times {scale}" * (scale != 1)
    style.footnote(
        figure,
        f"{case}, {inputs_text}, run on {describe_device(device)}.{shown}{overflow}\n"
        + _describe_tolerance(verdict.result.dtype, slack),
    )
    return whole


def _describe_tolerance(dtype: torch.dtype, slack: str) -> str:
    if not dtype.is_floating_point:
        return f"The tolerance is zero: {slack or 'integer sums are not rounded.'}"
    step = f"one step of the result's dtype ({torch.finfo(dtype).eps:.1e} of its value)"
    return f"Each element may be off by {step}" + (f", plus {slack}" if slack else ".")


def _draw_choices(axes: Axes, name: str, verdict: Verdict, checks: Checks) -> None:
    """An index is right or wrong, and the size of its error means nothing."""
    ours, theirs = verdict.result.cpu().numpy(), verdict.pytorchs_result.cpu().numpy()
    axes.plot(theirs, "o", ms=12, mfc="none", color=style.MUTED, label="the reference")
    axes.plot(ours, "o", ms=6, color=style.color_of(name), label=name)
    if verdict.wrong:
        wrong = np.flatnonzero((verdict.comparison.ratios > 1).cpu().numpy())
        axes.vlines(wrong, ours[wrong], theirs[wrong], color=style.RED, label="wrong")
    axes.set(ylabel=checks.rows_and_columns[0], xlabel=checks.rows_and_columns[1])
    axes.locator_params(integer=True, min_n_ticks=1)
    axes.figure.legend(loc="outside right center")


def _draw_values(axes: Axes, name: str, verdict: Verdict) -> None:
    """A single number has no map."""
    values = {name: verdict.result, "PyTorch's own": verdict.pytorchs_result}
    for line, (label, value) in enumerate((values | {"float64": verdict.exact}).items()):
        axes.text(0, line, label)
        axes.text(0.55, line, f"{value.item():.9g}", family="monospace")
    axes.set(title="The result is one number", xlim=(0, 1), ylim=(4, -1.5))
    axes.set_axis_off()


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
    axes.set_yticks(places, (name, "its tolerance", "PyTorch's own", "its tolerance"))
    axes.tick_params(axis="y", length=0)
    axes.set(title="The worst element, and its tolerance", xlabel="absolute error against float64")
    axes.set(xlim=(0, 1.35 * (lengths.max() or 1)), ylim=(3.3, -0.55), xticks=[])


def _draw_error_map(axes: Axes, verdict: Verdict, checks: Checks) -> None:
    def flattened(values: torch.Tensor) -> Any:
        planes = torch.atleast_2d(values).movedim(checks.row_axis, -2)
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
    rows, columns = checks.rows_and_columns
    axes.set(title="Error map: rounding is noise, a bug is a pattern", xlabel=columns, ylabel=rows)
    axes.locator_params(integer=True, min_n_ticks=1)
    if verdict.result.ndim < 2:
        axes.set_yticks([])
