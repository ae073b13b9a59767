"""Pictures for attention/naive: the formula, its masks, and the scores' size."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.families.attention import AttentionCase
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.units import format_bytes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

LENGTHS = [2**power for power in range(7, 18)]
MODEL_HEADS, MODEL_GROUP, MODEL_HEAD_DIM = 32, 4, 128  # Llama 3.1 8B
GPU_GIB = {"T4": 16, "H100": 80}

TOKENS, HEAD_DIM = 12, 4
MASK_QUERIES, MASK_KEYS = 6, 16


def score_matrix_size() -> Panel:
    tokens = Control("tokens", (2048, 8192, 32768, 131072), 32768, slider=True)
    return Panel("The size of the score matrix", _draw_size, {"length": tokens})


def _draw_size(figure: Figure, length: int) -> None:
    case = AttentionCase(1, MODEL_HEADS, length, MODEL_HEAD_DIM, group=MODEL_GROUP)
    cases = [case.resized(each) for each in LENGTHS]
    axes = figure.subplots()
    axes.axvline(length, color=style.FAINT, lw=10, zorder=0)
    axes.plot(LENGTHS, [c.score_bytes for c in cases], "o-", color=style.RED, label="the scores")
    axes.plot(
        LENGTHS, [c.least_bytes for c in cases], "o:", color=style.INK, label="q, k, v and out"
    )
    for gpu, gib in GPU_GIB.items():
        axes.axhline(gib * 2**30, color=style.MUTED, lw=0.8)
        axes.text(LENGTHS[0], gib * 2**30, f"all the memory of one {gpu}", va="bottom", size=8.5)
    style.size_axis(axes, LENGTHS, "tokens")
    style.bytes_axis(axes, "size")
    axes.legend(loc="lower right")
    style.headline(
        figure,
        f"At {length:,} tokens, {format_bytes(case.score_bytes)} of scores, for "
        f"{format_bytes(case.input_bytes)} of inputs and "
        f"{format_bytes(case.output_bytes)} of output",
    )
    style.footnote(
        figure,
        f"One sequence in one layer: {case.heads} query heads, {case.kv_heads} key heads, head_dim "
        f"{case.head_dim}. The scores are FP32, and the rest FP16. Both scales are logarithmic.",
    )


def attention_steps() -> Panel:
    query = Control("query", (1, 4, 6, 11), 6, slider=True)
    return Panel("Attention in three steps", _draw_steps, {"query": query}, height=4.0)


def _draw_steps(figure: Figure, query: int) -> None:
    q, k, v = torch.randn(3, TOKENS, HEAD_DIM, generator=torch.Generator().manual_seed(1))
    scores = q @ k.T / HEAD_DIM**0.5
    weights = scores.softmax(-1)

    axes = canvas(figure, 49, 20)
    top, scores_x, weights_x, out_x = 6, 6, 24, 44
    _draw_matrix(axes, (scores_x, 1), k.T, "RdBu")
    label(axes, (scores_x - 0.5, 3), "kᵀ: a column\nper key", ha="right")
    rows = [
        (1, q, "RdBu", "q"),
        (scores_x, scores, "RdBu", "scores S, N × N"),
        (weights_x, weights, "Oranges", "probabilities P"),
        (weights_x + TOKENS + 2, v, "RdBu", "v"),
        (out_x, weights @ v, "RdBu", "out"),
    ]
    for x, values, colors, name in rows:
        width = values.shape[1]
        _draw_matrix(axes, (x, top), values, colors)
        label(axes, (x + width / 2, top + TOKENS + 1), name)
        if values is not v:
            box(axes, (x, top + query), (width, 1), edge=style.INK, lw=2, zorder=3)

    middle = top + TOKENS / 2
    arrow(axes, (scores_x + TOKENS + 0.6, middle), (weights_x - 0.6, middle))
    label(axes, ((scores_x + TOKENS + weights_x) / 2, middle - 1), "softmax")
    label(axes, (weights_x + TOKENS + 1, middle), "@", size=12)
    label(axes, (out_x - 1, middle), "=", size=12)
    heaviest = int(weights[query].argmax())
    style.headline(
        figure,
        f"Query {query} matches key {heaviest} best, so {weights[query, heaviest]:.0%} of its "
        f"output comes from row {heaviest} of v",
    )
    style.footnote(
        figure,
        f"One head, with N = {TOKENS} and D = {HEAD_DIM}. Blue is positive and red negative.",
    )


def _draw_matrix(axes: Axes, corner: Point, values: torch.Tensor, colors: str) -> None:
    (x, y), (rows, cols) = corner, values.shape
    largest = float(values.abs().max())
    smallest = -largest if values.min() < 0 else 0
    extent = (x, x + cols, y + rows, y)
    axes.imshow(values.numpy(), colors, vmin=smallest, vmax=largest, extent=extent)
    grid(axes, corner, rows, cols)


def attention_masks() -> Panel:
    controls = {
        "is_causal": Control("is_causal", (True, False)),
        "causal_offset": Control("causal_offset", (0, 4, 8, 10), 8, slider=True),
        "kv_start": Control("kv_starts[b]", (0, 3), 3),
        "kv_len": Control("kv_lens[b]", (10, 14, MASK_KEYS), 14),
    }
    return Panel("Which keys a query sees", _draw_masks, controls, height=3.7)


def _draw_masks(
    figure: Figure, is_causal: bool, causal_offset: int, kv_start: int, kv_len: int
) -> None:
    axes = canvas(figure, MASK_KEYS + 7, MASK_QUERIES + 2)
    left, top = 2, 1.6
    for query in range(MASK_QUERIES):
        end = min(kv_len, query + causal_offset + 1) if is_causal else kv_len
        for key in range(MASK_KEYS):
            fill = style.PALE_BLUE if key < end else "white"
            is_padding = not kv_start <= key < kv_len
            box(axes, (left + key, top + query), (1, 1), style.FAINT if is_padding else fill)
            label(
                axes, (left + key + 0.5, top + query + 0.5), "" if kv_start <= key < end else "−∞"
            )
        seen = f"sees {kv_start} ≤ j < {end}" if end > kv_start else "sees none: out is 0"
        label(axes, (left - 0.3, top + query + 0.5), f"i = {query}", ha="right")
        label(axes, (left + MASK_KEYS + 0.3, top + query + 0.5), seen, ha="left")
    for key in range(MASK_KEYS):
        label(axes, (left + key + 0.5, top - 0.4), str(key))
    label(axes, (left + MASK_KEYS / 2, top - 1.2), "key j")
    grid(axes, (left, top), MASK_QUERIES, MASK_KEYS)

    rule = f"{kv_start} ≤ j < {kv_len}" + (f" and j ≤ i + {causal_offset}" if is_causal else "")
    style.headline(figure, f"Query i sees key j if {rule}")
    style.footnote(figure, "Blue is attended to, grey is padding, and white is causally masked.")


PICTURES = {
    "score_matrix_size": score_matrix_size,
    "attention_steps": attention_steps,
    "attention_masks": attention_masks,
}
