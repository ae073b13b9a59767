"""Pictures for lesson 60: the masks that fit the kernels, a layer's time, and Amdahl's law."""

from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench import prefill
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds, speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention import SDPA_CUDNN
from llmspeed_lab.families.gemm import CUBLAS, square
from llmspeed_lab.lessons.a_real_model import layer_time
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.models.masks import read_table
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

KEYS = 8
PART_COLORS = {layer_time.LINEAR: style.BLUE, layer_time.ATTENTION: style.ORANGE}
PROMPTS = (4096, 16384, 65536, 131072)


class Bounds(NamedTuple):
    start: int
    end: int
    offset: int

    def mask(self, queries: int) -> torch.Tensor:
        key, query = torch.arange(KEYS), torch.arange(queries)[:, None]
        return (self.start <= key) & (key < self.end) & (key <= query + self.offset)


def example_masks(window: int) -> dict[str, tuple[torch.Tensor, Bounds]]:
    """Each mask, and the tightest bounds that let through all that it does."""
    key, query = torch.arange(KEYS), torch.arange(KEYS)[:, None]
    causal, everything = key <= query, Bounds(0, KEYS, 0)
    return {
        "Padded on the left": (causal & (key >= 3), Bounds(3, KEYS, 0)),
        "Padded on the right": (causal & (key < 5), Bounds(0, 5, 0)),
        "3 more tokens, 4 cached": (causal[4:7], Bounds(0, 7, 4)),
        "A hole": (causal & (key != 3) & (key != 4), everything),
        "Two packed sequences": (causal & (key // 5 == query // 5), everything),
        f"A window of {window}": (causal & (key > query - window), everything),
    }


def what_more_it_takes(mask: torch.Tensor) -> str:
    """What the lab makes of a mask that no bounds fit."""
    try:
        visible = read_table(mask[None, None], 1, (len(mask), KEYS))
    except InputError:
        return "InputError"
    if visible.cu_seqlens is not None:
        return f"cu_seqlens {visible.cu_seqlens.tolist()}"
    return f"window {visible.window}"


def masks_as_numbers() -> Panel:
    controls = {"window": Control("window", (2, 4, 6, 8), 4, slider=True)}
    return Panel("Masks as three numbers", _draw_masks, controls, height=6.2)


def _draw_masks(figure: Figure, window: int) -> None:
    across, down = KEYS + 6, KEYS + 4.2
    axes = canvas(figure, 3 * across, 2 * down)
    for place, (title, (mask, bounds)) in enumerate(example_masks(window).items()):
        left, top = 3 + place % 3 * across, 1.4 + place // 3 * down
        extra = bounds.mask(len(mask)) & ~mask
        for cells, color in ((mask, style.BLUE), (extra, style.PALE_RED)):
            for row, column in cells.nonzero().tolist():
                box(axes, (left + column, top + row), (1, 1), color)
        for row, column in extra.nonzero().tolist():
            label(axes, (left + column + 0.5, top + row + 0.5), "×", color=style.RED)
        grid(axes, (left, top), len(mask), KEYS)
        label(axes, (left + KEYS / 2, top - 0.7), title, weight="bold")
        label(axes, (left - 0.6, top + len(mask) / 2), "queries", rotation=90, color=style.MUTED)
        if extra.any():
            verdict = f"no three numbers fit:\n{what_more_it_takes(mask)}"
        else:
            verdict = "kv_starts {}, kv_lens {}\ncausal_offset {}".format(*bounds)
        label(axes, (left + KEYS / 2, top + len(mask) + 1.2), verdict)
    style.headline(figure, "The kernels' mask is a left edge, a right edge and a diagonal")
    style.footnote(
        figure,
        "A row is a query, and a column a key. Blue: the query sees the key. Crossed: it must not, "
        "but any edges and diagonal that let the blue through let this through too.",
    )


def layer_by_part() -> Panel:
    controls = {
        "tokens": Control("prompt", PROMPTS, slider=True),
        "cache": Control("cache", ("dynamic", "static")),
    }
    return Panel("Where a layer's time goes", _draw_parts, controls, height=3.9)


def _draw_parts(figure: Figure, tokens: int, cache: str) -> None:
    step = layer_time.decode_ms()
    if cache == "static":
        step[layer_time.CACHE] = 0
    phases = {
        f"A prompt of {tokens:,} tokens": layer_time.prefill_ms(tokens),
        "A decode step": step,
    }
    for axes, (title, parts) in zip(figure.subplots(1, 2), phases.items(), strict=True):
        total = sum(parts.values())
        shares = [f"{ms / total:.1%}" for ms in parts.values()]
        colors = [PART_COLORS.get(part, style.GREEN) for part in parts]
        style.labelled_bars(axes, parts, shares, colors)
        axes.set(title=f"{title}: {rounded(total)} ms", xlabel="ms")
    style.headline(figure, "One stock layer of Llama 3.1 8B in BF16: an estimate from its parts")
    style.footnote(
        figure,
        "Blue and orange are cuBLAS and cuDNN, timed alone and scaled to this size. Green is "
        "counted bytes over the bandwidth of a large copy. Launches are left out. The step has "
        f"{layer_time.DECODE_STEP.batch} sequences of {prefill.TOKENS:,} tokens. "
        f"{RecordedSpeeds(recorded()).provenance()}",
    )


def what_survives() -> Panel:
    controls = {"tokens": Control("prompt", PROMPTS, slider=True)}
    return Panel("A kernel's speedup against the layer's", _draw_amdahl, controls, height=4.9)


def _draw_amdahl(figure: Figure, tokens: int) -> None:
    parts, speeds = layer_time.prefill_ms(tokens), RecordedSpeeds(recorded())
    ladders: dict[str, tuple[str, Case, str]] = {
        layer_time.ATTENTION: ("attention", layer_time.PROMPT_ATTENTION, SDPA_CUDNN),
        layer_time.LINEAR: ("gemm", square(4096, "bf16"), CUBLAS),
    }
    plots = figure.subplots(1, 2, sharey=True)
    shown: list[Contender] = []
    for axes, (part, (family, case, peer)) in zip(plots, ladders.items(), strict=True):
        field = speeds.measure(case, [*map(Contender.of, registry.family(family).stages)])
        top = {c.name: each.speedup_over(peer) for c, each in list(field.items())[-4:]}
        _draw_curve(axes, part, parts[part] / sum(parts.values()), top)
        axes.set_xlabel(f"kernel's speed over {peer}'s, on {case}", size=8.5)
        shown += field
    plots[0].set_ylabel("layer's speed over stock")
    style.headline(figure, f"Amdahl's law for a prompt of {tokens:,} tokens")
    style.footnote(
        figure,
        "A dot is a stage's recorded speed, put on the curve that the estimate above implies. No "
        f"layer was timed. {speeds.provenance(shown)}",
    )


def amdahl(share: float, speedup: float) -> float:
    return 1 / (1 - share + share / speedup)


def _draw_curve(axes: Axes, part: str, share: float, speedups: dict[str, float]) -> None:
    along = np.geomspace(1 / 50, 50)
    axes.plot(along, [amdahl(share, each) for each in along], color=style.MUTED)
    axes.axhline(1 / (1 - share), color=style.MUTED, ls=":", label=f"free: {1 / (1 - share):.2f}×")
    for place, (name, speedup) in enumerate(reversed(speedups.items())):
        size = 8 if place else 13  # the last stage may be as fast as the one before
        whole = amdahl(share, speedup)
        text = f"{name.partition('/')[2]}: {speedup:.2f}× → {whole:.2f}×"
        axes.plot(speedup, whole, "o", ms=size, color=style.color_of(name), label=text)
    style.log_axis(axes, "", which="x")
    axes.set_title(f"{part.capitalize()}: {share:.0%} of the time")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, columnspacing=0.8)


def measured_prefill() -> Panel:
    return Panel("Four layers, timed whole", _draw_measured, height=2.3)


def gains_over_stock(times: dict[str, float]) -> dict[str, float]:
    stock, *_ = times.values()
    return {name: stock / ms for name, ms in times.items()}


def _draw_measured(figure: Figure) -> None:
    axes, speeds, name = figure.subplots(), speeds_for(), prefill.llama_prefill_ms.__name__
    style.headline(figure, f"{prefill.TOKENS:,} tokens through four layers of Llama 3.1 8B's shape")
    if not speeds.is_live and name not in recorded().experiments:
        style.note_instead(axes, "This has no record yet.\nWith a GPU, this cell measures it.")
        return
    try:
        times = speeds.experiment(name)
    except torch.OutOfMemoryError:
        style.note_instead(axes, "This GPU has too little free memory for the layers.")
        return
    labels = [f"{rounded(times[n])} ms, {gain:.2f}×" for n, gain in gains_over_stock(times).items()]
    style.labelled_bars(axes, times, labels, [style.MUTED, style.ORANGE, style.BLUE, style.INK])
    axes.set_xlabel("ms")
    style.footnote(figure, speeds.provenance())


PICTURES = {
    picture.__name__: picture
    for picture in (masks_as_numbers, layer_by_part, what_survives, measured_prefill)
}
