"""Pictures for attention/decode: idle multiprocessors, merging splits, and who reads which keys."""

import functools
import itertools
from collections import defaultdict
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from llmspeed_lab.emulator.requests import rows_touched
from llmspeed_lab.emulator.tracing import log_requests, trace
from llmspeed_lab.families.attention import DECODE, AttentionOptions, run_decode
from llmspeed_lab.lessons.drawing.decode_gains import gain_pictures
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

HEAD_DIM, WARPS, STEP = 128, 4, 16

SM_ROWS, SM_COLUMNS = 11, 12  # an H100's 132
HEADS, KV_HEADS = 32, 8

SPLITS, SPLIT_KEYS = 4, 8
PEAK_KEY = 11

CAPACITY = 256
LENGTHS = (256, 150, 40, 1)

IDEAS = {
    "group": "A group shares each read",
    "split": "Split-KV",
    "loads": "More loads in flight",
    "wide": "A wide group shares each read",
    "fp8": "Reading FP8 directly",
    "window": "Reading only the window",
    "graph": "A CUDA graph",
}


def idle_multiprocessors() -> Panel:
    controls = {
        "batch": Control("batch", (1, 2, 4, 16, 64), slider=True),
        "splits": Control("splits", (1, 2, 4, 8, 16, 32, 48), 32, slider=True),
    }
    return Panel("Blocks for one step of decoding", _draw_gpus, controls, height=3.9)


def idle_sms(blocks: int) -> int:
    return max(SM_ROWS * SM_COLUMNS - blocks, 0)


def _draw_gpus(figure: Figure, batch: int, splits: int) -> None:
    axes = canvas(figure, 3 * SM_COLUMNS + 6, SM_ROWS + 4.5)
    ways = [
        ("A block per query head", batch * HEADS, HEADS // KV_HEADS, "attention/flash_mma"),
        ("A block per KV head", batch * KV_HEADS, 1, "attention/decode"),
        ("A block per KV head and split", batch * KV_HEADS * splits, 1, "attention/decode"),
    ]
    for place, (title, blocks, reads, stage) in enumerate(ways):
        left = 1 + place * (SM_COLUMNS + 2)
        middle = left + SM_COLUMNS / 2
        _draw_gpu(axes, left, blocks, style.color_of(stage))
        idle = idle_sms(blocks)
        times = "once" if reads == 1 else f"{reads} times"
        label(axes, (middle, 0.6), title, weight="bold")
        outcome = f"{blocks:,} blocks, {idle} SMs idle\neach key is requested {times}"
        label(axes, (middle, SM_ROWS + 3), outcome)
    style.headline(figure, "Sharing the keys leaves fewer blocks, and splitting them makes more")
    style.footnote(
        figure,
        f"A square is one of an H100's {SM_ROWS * SM_COLUMNS} SMs, with the number of blocks that "
        f"it gets if they are dealt out evenly. {HEADS} query heads and {KV_HEADS} KV heads, in a "
        f"batch of {batch}.",
    )


def _draw_gpu(axes: Axes, left: float, blocks: int, color: str) -> None:
    """In collections, because a box and a label for each SM would make the sliders lag."""
    top, multiprocessors = 1.5, SM_ROWS * SM_COLUMNS
    busy = range(min(blocks, multiprocessors))
    corners = [(left + sm % SM_COLUMNS, top + sm // SM_COLUMNS) for sm in busy]
    squares = [Rectangle(corner, 1, 1) for corner in corners]
    axes.add_collection(PatchCollection(squares, facecolor=color, edgecolor="white", lw=0.5))
    for count, alike in itertools.groupby(busy, lambda sm: ceil_div(blocks - sm, multiprocessors)):
        xs, ys = torch.tensor([corners[sm] for sm in alike]).T + 0.5
        digits = TextPath((0, 0), str(count))
        centred = digits.transformed(Affine2D().translate(*-digits.get_extents().corners().mean(0)))
        points = 2 + 3 * len(str(count))  # a marker is scaled to this, along its longer side
        axes.scatter(xs, ys, points**2, "white", marker=centred, lw=0, zorder=5, label=str(count))
    grid(axes, (left, top), SM_ROWS, SM_COLUMNS)


class Splits(NamedTuple):
    weights: torch.Tensor  # [split, key]: a softmax over the split's own keys, and 0 elsewhere
    lse: torch.Tensor  # [split]


def example_scores(peak: int) -> torch.Tensor:
    scores = torch.randn(SPLITS * SPLIT_KEYS, generator=torch.Generator().manual_seed(1)) * 0.6
    scores[PEAK_KEY] = peak
    return scores.half()


@functools.cache
def attend_by_split(peak: int, length: int) -> Splits:
    """Each split poses as a sequence. The values are one-hot, so the outputs are the weights."""
    keys = SPLITS * SPLIT_KEYS
    q, k = (torch.zeros(SPLITS, 1, rows, HEAD_DIM, dtype=torch.float16) for rows in (1, keys))
    q[..., 0], k[..., 0] = 1, example_scores(peak)
    v = torch.eye(keys, HEAD_DIM, dtype=torch.float16).expand_as(k)
    starts = torch.arange(0, keys, SPLIT_KEYS)
    ends = (starts + SPLIT_KEYS).clamp(max=length)
    tuning = DECODE.check_tunables(dict(warps=WARPS, step=STEP, splits=1))
    options = AttentionOptions(kv_starts=starts, kv_lens=ends, scale=1)
    # Traced only so as to share a build with the next picture.
    traced = trace(run_decode, DECODE, q, k, v, options, None, True, tuning)
    out, lse = traced.result
    return Splits(out[:, 0, 0, :keys].float(), lse.flatten())


def merging_splits() -> Panel:
    controls = {
        "peak": Control(f"score of key {PEAK_KEY}", (0, 1, 2, 3, 5, 1000), 2, slider=True),
        "length": Control("length", (32, 26, 20, 12), slider=True),
    }
    return Panel("Merging the splits of one query", _draw_merge, controls, height=4.6)


def _draw_merge(figure: Figure, peak: int, length: int) -> None:
    weights, lse = attend_by_split(peak, length)
    shares = lse.softmax(0)
    apart, merged = figure.subplots(2, 1, sharex=True)
    for split, (color, tint) in enumerate(zip(style.COLORS, style.TINTS, strict=True)):
        keys = range(split * SPLIT_KEYS, (split + 1) * SPLIT_KEYS)
        steps = [
            (apart, weights[split, keys], f"log-sum-exp {lse[split]:.2f}"),
            (merged, weights[split, keys] * shares[split], f"× {shares[split]:.2f}"),
        ]
        for axes, heights, text in steps:
            axes.axvspan(keys.start - 0.5, keys.stop - 0.5, color=tint, alpha=0.5, lw=0)
            axes.bar(keys, heights, color=color)
            middle = (keys.start + keys.stop - 1) / 2
            label(axes, (middle, 0.9), text, transform=axes.get_xaxis_transform())
    exact = example_scores(peak)[:length].double().softmax(0)
    merged.plot(exact, "o", color=style.INK, ms=3)
    for axes in (apart, merged):
        axes.set(ylabel="probability", xlim=(-0.5, SPLITS * SPLIT_KEYS - 0.5))
        axes.margins(y=0.3)
    apart.set_title("Each split by itself: its probabilities add up to 1")
    merged.set(title="Each split times its share", xlabel="key")
    style.headline(figure, "The splits' shares are a softmax of their log-sum-exps")
    style.footnote(
        figure,
        "Bars and log-sum-exps come from the kernel, run on each split's keys. The dots are one "
        "softmax over all the keys, in float64.",
    )


class Reader(NamedTuple):
    sequence: int
    block: int
    warp: int


@functools.cache
def keys_read(splits: int) -> dict[Reader, list[int]]:
    q = torch.zeros(len(LENGTHS), 1, 1, HEAD_DIM, dtype=torch.float16)
    k, v = (q.new_zeros(len(LENGTHS), 1, CAPACITY, HEAD_DIM) for _ in range(2))
    lens = torch.tensor(LENGTHS)
    read = defaultdict(set)
    for request in log_requests(DECODE, q, k, v, lens, warps=WARPS, step=STEP, splits=splits):
        if request.access == "global load":
            for row in rows_touched([request], k):
                sequence, key = divmod(row, CAPACITY)
                read[Reader(sequence, request.block, request.warp)].add(key)
    return {reader: sorted(keys) for reader, keys in sorted(read.items())}


def keys_by_block(splits: int) -> dict[tuple[int, int], list[int]]:
    """By sequence and block."""
    by_block: dict[tuple[int, int], list[int]] = defaultdict(list)
    for (sequence, block, _), keys in keys_read(splits).items():
        by_block[sequence, block] += keys
    return by_block


def who_reads_which_keys() -> Panel:
    splits = Control("splits", (1, 2, 3, 4, 8), 3, slider=True)
    return Panel("Who reads which keys", _draw_readers, {"splits": splits}, height=4.0)


def _draw_readers(figure: Figure, splits: int) -> None:
    axes, by_block = figure.subplots(), keys_by_block(splits)
    for (sequence, _, warp), keys in keys_read(splits).items():
        axes.broken_barh(
            _runs(keys), (sequence - 0.2, 0.5), fc=style.COLORS[warp], ec="white", lw=0.5
        )
    for (sequence, block), keys in by_block.items():
        first, count = min(keys), max(keys) + 1 - min(keys)
        box(axes, (first, sequence - 0.2), (count, 0.5), edge=style.INK, lw=1.4, zorder=3)
        name = f"block {block}" if count >= 2 * STEP else str(block)
        label(axes, (first + max(count, STEP) / 2, sequence - 0.33), name, size=8.5)
    for sequence in range(len(LENGTHS)):
        box(axes, (0, sequence - 0.2), (CAPACITY, 0.5), style.FAINT, zorder=0)

    axes.set_yticks(range(len(LENGTHS)), [f"length {length}" for length in LENGTHS])
    axes.set_xticks(range(0, CAPACITY + 1, WARPS * STEP))
    axes.set(xlim=(-3, CAPACITY + 2), ylim=(len(LENGTHS) - 0.5, -0.6), xlabel="key")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    legend = [Patch(color=color, label=f"warp {warp}") for warp, color in enumerate(style.COLORS)]
    legend.append(Patch(color=style.FAINT, label="never read"))
    axes.legend(handles=legend, loc="center left", bbox_to_anchor=(1, 0.5))
    blocks, longest = len(LENGTHS) * splits, max(map(len, by_block.values()))
    style.headline(
        figure,
        f"{len(by_block)} of the {blocks} blocks have keys to read, and the busiest has {longest}",
    )
    style.footnote(
        figure,
        f"From the kernel's own loads, for {len(LENGTHS)} sequences with one KV head, in a cache "
        f"of {CAPACITY} slots. {WARPS} warps, with steps of {STEP} keys.",
    )


def _runs(keys: list[int]) -> list[tuple[int, int]]:
    """The first key and the length of each stretch of neighbours."""
    stretches = itertools.groupby(enumerate(keys), lambda pair: pair[1] - pair[0])
    runs = ([key for _, key in stretch] for _, stretch in stretches)
    return [(run[0], len(run)) for run in runs]


PICTURES = {
    "idle_multiprocessors": idle_multiprocessors,
    "merging_splits": merging_splits,
    "who_reads_which_keys": who_reads_which_keys,
    **gain_pictures(DECODE, IDEAS),
}
