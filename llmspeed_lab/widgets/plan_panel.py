"""A model's memory as a stacked bar against a card's capacity, with a bar for each remedy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.errors import InputError
from llmspeed_lab.planning import report
from llmspeed_lab.planning.footprint import GIB
from llmspeed_lab.planning.model import Model, Settings
from llmspeed_lab.planning.plan import capacity_of, make_plan
from llmspeed_lab.planning.remedies import changed
from llmspeed_lab.planning.report import MemoryPlan
from llmspeed_lab.planning.settings import settle
from llmspeed_lab.planning.sources.presets import PRESETS
from llmspeed_lab.planning.sources.recognise import Source, read_model
from llmspeed_lab.planning.weight_types import quantised
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

_COLORS = {
    "Weights": style.BLUE,
    "KV cache": style.ORANGE,
    "Recurrent state": style.GREEN,
    "Working memory": "#BBBBBB",
}
_CARDS_GIB = (4, 6, 8, 12, 16, 24, 32, 48, 80, 140)
_CARD_IF_NONE = 8 * GIB
_CONTEXTS = (2048, 4096, 8192, 12288, 16384, 24576, 32768, 49152, 65536, 98304, 131072)
_BATCHES = (1, 2, 4, 8, 16, 32, 64)
_KV_TYPES = ("f16", "q8_0", "q4_0", "fp8")
_AS_GIVEN = "as given"
_WEIGHT_TYPES = (_AS_GIVEN, "f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q3_k_m", "q2_k")
_ALL = "all"
_LEAST_ROWS = 3  # so that a lone bar is not drawn thick


class PlanVerdict(NamedTuple):
    plan: MemoryPlan

    def __str__(self) -> str:
        return report.verdict(self.plan)


def plan(
    model: Source = "llama-3.1-8b",
    n_ctx: int | None = None,
    gpu_gib: float | None = None,
    *,
    kv_type: str | None = None,
    batch: int | None = None,
    flash_attention: bool | None = None,
    gpu_layers: int | None = None,
    weights: str | None = None,
    gpu: str | None = None,
) -> Panel:
    """`lab.plan_memory` with a control for each argument. With no card, it starts at 8 GiB."""
    card = round((capacity_of(gpu_gib, gpu) or _CARD_IF_NONE) / GIB, 2)
    given = read_model(model, weights)
    start = settle(given, n_ctx, kv_type, batch, flash_attention, gpu_layers)
    presets = {each.name: each for each in map(read_model, PRESETS) if each.name != given.name}
    models = {given.name: given} | presets

    def draw(
        figure: Figure, model: str, weights: str, gpu_gib: float, gpu_layers: Any, **chosen: Any
    ) -> PlanVerdict | str:
        layers = len(models[model].shape.layers) if gpu_layers == _ALL else gpu_layers
        try:
            found = quantised(models[model], None if weights == _AS_GIVEN else weights)
            settings = replace(settle(found, gpu_layers=layers, **chosen), pooled=start.pooled)
        except InputError as error:  # settings that llama.cpp would refuse
            style.note_instead(figure.subplots(), str(error))
            return str(error)
        return _draw(figure, found, settings, round(gpu_gib * GIB))

    return Panel("Will it fit?", draw, _controls(models, start, card), height=4.8)


def _controls(models: dict[str, Model], start: Settings, card: float) -> dict[str, Control]:
    """Each has the usual values, and the one that it starts at."""

    def slider(label: str, usual: tuple[float, ...], value: float) -> Control:
        return Control(label, sorted({*usual, value}), value, slider=True)

    own, *others = (len(model.shape.layers) for model in models.values())
    layers = [*sorted({*range(own), *range(0, max(others), 4)}), _ALL]
    on_gpu = _ALL if start.gpu_layers == own else start.gpu_layers
    return {
        "model": Control("model", list(models)),
        "weights": Control("weights", _WEIGHT_TYPES),
        "kv_type": Control(
            "cache", list(dict.fromkeys([*_KV_TYPES, start.kv_type])), start.kv_type
        ),
        "flash_attention": Control("flash attention", (True, False), start.flash_attention),
        "n_ctx": slider("context", _CONTEXTS, start.n_ctx),
        "batch": slider("batch", _BATCHES, start.batch),
        "gpu_gib": slider("card, GiB", _CARDS_GIB, card),
        "gpu_layers": Control("GPU layers", layers, on_gpu, slider=True),
    }


def _draw(figure: Figure, model: Model, settings: Settings, capacity: int) -> PlanVerdict:
    chosen = make_plan(model, settings, capacity)
    rows = {"as set": chosen} | {
        f"with {name}": make_plan(*changed(model, settings, **changes), capacity)
        for name, changes in _alternatives(chosen).items()
    }
    axes = figure.subplots()
    right = 1.12 * max(chosen.total_bytes, capacity) / GIB
    for row, (name, each) in enumerate(rows.items()):
        _stacked_bar(axes, row, each, right)
        axes.text(0.004 * right, row - 0.27, name, va="bottom", size=9)
    _capacity(axes, capacity / GIB, right)
    axes.set(xlim=(0, right), ylim=(max(len(rows), _LEAST_ROWS) - 0.5, -0.8), yticks=[])
    axes.set_xlabel("GiB on the GPU")
    axes.legend(loc="lower left", bbox_to_anchor=(-0.01, 1), ncols=2, columnspacing=1.5)

    style.headline(figure, report.verdict(chosen))
    on_host = f"{report.mebibytes(chosen.host_bytes)} stay on the host."
    small_print = [f"{report.longest(chosen)} {on_host}", *chosen.notes]
    style.footnote(figure, "\n".join([report.conditions(chosen), *small_print]))
    return PlanVerdict(chosen)


def _alternatives(chosen: MemoryPlan) -> dict[str, Mapping[str, Any]]:
    """What would make it fit or, if it does, how far its context could go."""
    if not chosen.fits:
        return {remedy.advice: remedy.changes for remedy in chosen.remedies}
    longest = min(chosen.max_context or 0, chosen.trained_context or 0)
    if longest <= chosen.n_ctx:
        return {}
    return {f"its longest context on this card, {longest:,} tokens": {"n_ctx": longest}}


def _stacked_bar(axes: Axes, row: int, shown: MemoryPlan, right: float) -> None:
    left = 0.0
    for name, count, basis in report.parts(shown):
        size, color = count / GIB, _COLORS[name]
        key = f"{name}: {report.mebibytes(count)} ({basis.partition(':')[0]})"
        axes.barh(row, size, 0.48, left, color=color, label=None if row else key)
        if size > 0.05 * right:
            ink = "white" if color == style.BLUE else style.INK
            axes.text(left + size / 2, row, f"{size:,.1f}", ha="center", va="center", color=ink)
        left += size


def _capacity(axes: Axes, card: float, right: float) -> None:
    axes.axvspan(card, right, color=style.PALE_RED, zorder=0)
    axes.axvline(card, color=style.RED, lw=1.5)
    axes.annotate(
        f"{card:.4g} GiB card",
        (card, 1),
        (4, -3),
        xycoords=axes.get_xaxis_transform(),
        textcoords="offset points",
        va="top",
        size=9,
        color=style.RED,
    )
