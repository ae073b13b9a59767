"""Pictures for weights/blocks: a block's bits, and what they cost in accuracy."""

from dataclasses import replace

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.results import Measurement, recorded
from llmspeed_lab.core.peers import LIMIT
from llmspeed_lab.engine.judging.case import GenerationCase
from llmspeed_lab.engine.rungs import OVERLAPPED
from llmspeed_lab.lessons.drawing.shapes import box, canvas, label
from llmspeed_lab.lessons.weights_blocks import NAME
from llmspeed_lab.lessons.weights_blocks.accuracy import ONE_SCALE_A_ROW, Damage, recorded_accuracy
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

CODES, SCALES, SMALL_SCALES = style.PALE_BLUE, style.ORANGE, style.GREEN
# The fields that hold 256 weights, in a file's order: bytes, colour and text.
LAYOUTS = {
    "Q8_0": [(2, SCALES, ""), (32, CODES, "8 bits")] * 8,
    "Q6_K": [
        (128, CODES, "the low 4 bits of 256 codes"),
        (64, CODES, "their top 2 bits"),
        (16, SMALL_SCALES, ""),
        (2, SCALES, ""),
    ],
    "Q4_K": [(4, SCALES, ""), (12, SMALL_SCALES, ""), (128, CODES, "256 codes of 4 bits")],
    "Q4_0": [(2, SCALES, ""), (16, CODES, "4 bits")] * 8,
}
UNROUNDED = "BF16"
LLAMA = GenerationCase("llama-3-8b")


def q4_block() -> Panel:
    return Panel("A block of Q4_0", _draw_block, {"block": Control("block", (0, 1, 2))}, height=5.0)


def block_layouts() -> Panel:
    return Panel("Four types of block", _draw_layouts, height=2.9)


def block_damage() -> Panel:
    return Panel("What the bits buy", _draw_damage, height=3.7)


def rounding_errors() -> Panel:
    return Panel("Rounding x, and rounding the weights", _draw_rounding_errors, height=2.8)


def as_q4_0(weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, list[int]]:
    """The scale and the codes of 32 weights, and the 18 bytes that hold them."""
    scale = (weights[weights.abs().argmax()] / -8).half()
    codes = (weights / scale.float() + 8).round().clamp(0, 15).int()
    of_scale = scale.reshape(1).view(torch.uint8).tolist()
    return scale, codes, of_scale + (codes[:16] | codes[16:] << 4).tolist()


def _draw_block(figure: Figure, block: int) -> None:
    record = recorded_accuracy()
    weights = torch.tensor(record.sample).view(-1, 32)[block]
    scale, codes, stored = as_q4_0(weights)
    d = float(scale)
    above, below = figure.subplots(2, 1, height_ratios=(3.3, 1))
    _draw_rounding(above, weights, d, codes)
    _draw_bytes(below, stored)
    error = (d * (codes - 8) - weights).norm() / weights.norm()
    headline = (
        f"32 real weights in 18 bytes: d = {d:.4f}, and an error of {error:.1%} of their size"
    )
    style.headline(figure, headline)
    style.footnote(
        figure,
        f"Weights {32 * block} to {32 * block + 31} of the first row of {record.sample_name}, in "
        f"{record.model}. Errors and sizes are root mean squares.",
    )


def _draw_rounding(axes: Axes, weights: torch.Tensor, d: float, codes: torch.Tensor) -> None:
    levels, kept = [d * (code - 8) for code in range(16)], (d * (codes - 8)).tolist()
    axes.hlines(levels, -1, 32, color=style.FAINT, zorder=0)
    axes.vlines(range(32), weights.tolist(), kept, color=style.INK, lw=1)
    for half, color in ((slice(16), style.BLUE), (slice(16, 32), style.GREEN)):
        axes.plot(range(32)[half], kept[half], "_", color=color, ms=13, mew=3)
    axes.plot(weights.tolist(), "o", color=style.INK, ms=3.5)
    axes.set(xlim=(-1, 32), xticks=range(0, 32, 4), ylabel="value")
    axes.set_title("Each weight (a dot) moves to the nearest of 16 levels, d × (code − 8)")
    by_code = axes.secondary_yaxis("right")
    by_code.set_ticks(levels, [str(code) for code in range(16)], size=8)
    by_code.set_ylabel("code")


def _draw_bytes(axes: Axes, stored: list[int]) -> None:
    axes.set(xlim=(-0.05, 18.05), ylim=(3, -0.1))
    axes.set_axis_off()
    axes.set_title("The bytes: byte i of the codes has weight i, and above it weight i + 16")
    for place, byte in enumerate(stored):
        fills = (style.PALE_ORANGE,) * 2 if place < 2 else (style.PALE_GREEN, style.PALE_BLUE)
        for row, (nibble, fill) in enumerate(zip(divmod(byte, 16), fills, strict=True)):
            box(axes, (place, row), (1, 1), fill, style.MUTED, lw=0.7)
            label(axes, (place + 0.5, row + 0.55), f"{nibble:04b}", family="monospace")
        if place >= 2:
            label(axes, (place + 0.5, 2.5), str(place - 2), color=style.MUTED, size=8.5)
    label(axes, (1, 2.5), "d, in FP16", color=style.MUTED, size=8.5)


def _draw_layouts(figure: Figure) -> None:
    axes = canvas(figure, 350, 88)
    for row, (name, fields) in enumerate(LAYOUTS.items()):
        left, top = 22, 18 * row
        label(axes, (0, top + 7), name, ha="left", weight="bold")
        for size, fill, text in fields:
            box(axes, (left, top), (size, 13), fill, style.MUTED, lw=0.5)
            label(axes, (left + size / 2, top + 7), text, size=8)
            left += size
        total = sum(size for size, _, _ in fields)
        label(axes, (left + 3, top + 7), f"{total} bytes, {total / 32:.3g} bits", ha="left")
    keys = {
        "codes": CODES,
        "FP16 scales": SCALES,
        "integer scales, in steps of those": SMALL_SCALES,
    }
    for left, (text, fill) in zip((22, 62, 116), keys.items(), strict=True):
        box(axes, (left, 76), (7, 7), fill, style.MUTED, lw=0.5)
        label(axes, (left + 10, 80), text, ha="left")
    style.headline(figure, "256 weights in each type, to scale. In BF16 they take 512 bytes")


def generation_with(kind: str) -> Measurement | None:
    if kind == ONE_SCALE_A_ROW:
        return None
    case = replace(LLAMA, quantized_to="" if kind == UNROUNDED else kind)
    return recorded().find(Contender.of(OVERLAPPED), case)


def _draw_damage(figure: Figure) -> None:
    record = recorded_accuracy()
    rows = {UNROUNDED: Damage(16, 0, 0, 0), **record.by_type}
    columns = (
        ("Size", "bits a weight", "bits", "{:.3g}"),
        ("Error of the weights", "share of their size", "weight_error", "{:.1%}"),
        ("Another top token", "share of positions", "changed", "{:.1%}"),
        ("KL divergence", "nats a token", "divergence", "{:.2g}"),
    )
    *plots, of_speed = figure.subplots(1, len(columns) + 1, sharey=True)
    for axes, (title, unit, field, form) in zip(plots, columns, strict=True):
        values = {name: getattr(damage, field) for name, damage in rows.items()}
        texts = [form.format(value) for value in values.values()]
        style.labelled_bars(axes, values, texts, style.color_of(NAME))
        axes.margins(x=0.5)
        axes.set(xlabel=unit, xticks=[])
        axes.set_title(title, size=9.5)
    _draw_speeds(of_speed, rows)
    style.headline(
        figure, "Fewer bits: smaller and faster, and further from the model's own answers"
    )
    style.footnote(
        figure,
        f"Errors: recorded on {record.model}, with every linear layer rounded, over "
        f"{record.tokens:,} tokens that it wrote. Its rows are no multiple of 256, so K blocks run "
        f"on into the next row. Speed: Llama 3 8B's shape, on an {recorded().machine.gpu}. "
        "A pale bar is the limit that memory sets, and a dark one was measured.",
    )


def _draw_speeds(axes: Axes, rows: dict[str, Damage]) -> None:
    dense = generation_with(UNROUNDED)
    assert dense
    limit = LLAMA.least_bytes / dense.peer_ms[LIMIT] * 1e3  # in bytes a second
    weights = LLAMA.config.bytes_per_token / 2
    limits = {name: limit / (weights * damage.bits / 8) for name, damage in rows.items()}
    texts = []
    style.labelled_bars(axes, limits, [""] * len(rows), style.FAINT)
    for name, most in limits.items():
        texts.append(f"≤ {rounded(most)}")
        if found := generation_with(name):
            rate = LLAMA.tokens / found.ms * 1e3
            axes.barh(name, rate, color=style.color_of(NAME), height=0.66)
            texts[-1] = f"{rounded(rate)} of {rounded(most)}"
    for row, (most, text) in enumerate(zip(limits.values(), texts, strict=True)):
        label(axes, (most, row), f" {text}", ha="left", size=9)
    axes.margins(x=1)
    axes.set(xlabel="tokens/s", xticks=[])
    axes.set_title("Speed of an 8B", size=9.5)


def _draw_rounding_errors(figure: Figure) -> None:
    record, axes = recorded_accuracy(), figure.subplots()
    errors = dict(sorted(record.output_errors.items(), key=lambda pair: -pair[1]))
    colors = [style.color_of(NAME) if name.startswith("x") else style.MUTED for name in errors]
    percents = {name: 100 * error for name, error in errors.items()}
    style.labelled_bars(axes, percents, [f"{x:.2g}%" for x in percents.values()], colors)
    style.log_axis(axes, "error of a layer's result, % of its size, log scale", which="x")
    axes.set_xlim(min(percents.values()) / 3, max(percents.values()) * 3)
    style.headline(figure, "What each rounding alone does to a layer's result")
    style.footnote(
        figure,
        f"Recorded on the real activations of {record.model}, and averaged over its linear "
        "layers. Integers have a step for each 32 values.",
    )


PICTURES = {
    "q4_block": q4_block,
    "block_layouts": block_layouts,
    "block_damage": block_damage,
    "rounding_errors": rounding_errors,
}
