"""Lesson 40: what the KV cache spares a step, and how five models shape theirs."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.shapes import arrow, box, canvas, grid, label
from llmspeed_lab.planning.footprint import cache_bytes, cells
from llmspeed_lab.planning.report import mebibytes
from llmspeed_lab.planning.settings import settle
from llmspeed_lab.planning.sources.recognise import read_model
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

WORDS = ("The", "cache", "keeps", "what", "each", "token", "left", "behind")
ROOM = 12  # tokens
LAYERS = 3
CELL = 1.5  # a token's width on the canvas
DESIGNS = {
    "llama-2-7b": "MHA: a KV head\nfor each head",
    "llama-3.1-8b": "GQA: four heads\nshare a KV head",
    "gemma-3-12b": "five layers in six\nhave a window",
    "deepseek-v3": "MLA: one vector\nfor all the heads",
    "qwen3-next-80b": "three layers in four\nhave no cache",
}


def kv_cache() -> Panel:
    controls = {"step": Control("token", range(1, len(WORDS) + 1), default=6, slider=True)}
    return Panel("One step with a KV cache", _draw_step, controls, height=3.9)


def _draw_step(figure: Figure, step: int) -> None:
    axes = canvas(figure, 25, 9.4)
    left, new = 3.0, 3.0 + (step - 1) * CELL
    for position, word in enumerate(WORDS[:step]):
        weight = "bold" if position == step - 1 else "normal"
        label(axes, (left + (position + 0.5) * CELL, 0.4), word, weight=weight)
    for layer in range(LAYERS):
        top = 1.0 + 2.6 * layer
        label(axes, (1.0, top + 0.8), f"layer {layer + 1}")
        label(axes, (left - 0.45, top + 0.4), "K")
        label(axes, (left - 0.45, top + 1.2), "V")
        box(axes, (left, top), (new - left, 1.6), style.PALE_BLUE)
        box(axes, (new, top), (CELL, 1.6), style.ORANGE)
        grid(axes, (left, top), 2, ROOM, (CELL, 0.8))
        if step > 1:
            arrow(axes, (new + CELL / 2, top + 1.9), (left + 0.2, top + 1.9), style.BLUE)
    bottom = 2.6 * LAYERS + 1.1
    keys = {"read": style.PALE_BLUE, "written in this step": style.ORANGE, "reserved": "white"}
    for x, (meaning, color) in zip((left, left + 3.5, left + 10), keys.items(), strict=True):
        box(axes, (x, bottom - 0.25), (0.5, 0.5), color, style.MUTED)
        label(axes, (x + 0.8, bottom), meaning, ha="left")
    label(axes, (left + ROOM * CELL + 0.4, 1.8), f"room for a\ncontext of {ROOM}", ha="left")
    style.headline(
        figure, f"Token {step} adds one column to each layer, and reads the {step - 1} before it"
    )
    style.footnote(
        figure,
        "A box holds a vector for each KV head. The arrow is the new token's query, which is used "
        "once and not kept.",
    )


def cache_designs() -> Panel:
    contexts = (1024, 2048, 4096, 8192, 16384, 32768, 131072)
    controls = {"n_ctx": Control("context", contexts, default=16384, slider=True)}
    return Panel("The caches of five models", _draw_designs, controls, height=4.6)


def _draw_designs(figure: Figure, n_ctx: int) -> None:
    charts = figure.subplots(1, len(DESIGNS), sharey=True)
    for axes, (name, idea) in zip(charts, DESIGNS.items(), strict=True):
        total = _draw_layers(axes, name, n_ctx)
        axes.set_title(f"{name}\n{mebibytes(total)}", fontweight="bold", fontsize=10)
        axes.set_xlabel(idea, size=9.5)
        axes.set_xlim(0, n_ctx)
        axes.set_xticks([0, n_ctx], ["0", f"{n_ctx // 1024}K"])
    charts[0].set_ylabel("KiB per token, with the layers stacked")
    style.headline(figure, f"Area is memory: five f16 caches at a context of {n_ctx:,} tokens")
    style.footnote(
        figure,
        "Each stripe is a layer: as thick as the bytes that it keeps for a token, and as long as "
        "the tokens that it has room for.",
    )


def _draw_layers(axes: Axes, preset: str, n_ctx: int) -> int:
    model = read_model(preset)
    settings = settle(model, n_ctx)
    sizes = cache_bytes(model.shape, settings)
    height = 0.0
    for layer, size in zip(model.shape.layers, sizes, strict=True):
        if size:
            length = cells(layer, settings)
            thickness = size / length / 1024
            gap = min(0.6, thickness / 8)  # in points, and thinner between thin stripes
            axes.barh(height, length, thickness, align="edge", fc=style.ORANGE, ec="white", lw=gap)
            height += thickness
    return sum(sizes)


PICTURES = {"kv_cache": kv_cache, "cache_designs": cache_designs}
