"""Pictures for attention/flash: the online softmax, the skipped tiles, and where time goes.

The first two are drawn from runs of the stage itself, with tiles small enough to draw.
"""

import functools
import math
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.registry import stage
from llmspeed_lab.core.views import SIZES
from llmspeed_lab.emulator.requests import Request, rows_touched
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.attention import USUAL_HEAD_DIMS, small_attention
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

TILE = 16  # queries, and keys

TILE_MAXIMA = ((2, 3, 2.5, 4), (4, 2, 3, 1), (1, 2, 3, 4))  # by query, and by tile of keys
QUERIES, STEPS = len(TILE_MAXIMA), len(TILE_MAXIMA[0])

BLOCKS = 8
LENGTH = BLOCKS * TILE
NARROW_HEAD = 4  # keeps the log short; which keys are loaded does not depend on it
PADDING = 24
MASKS: dict[str, dict[str, Any]] = {
    "causal": {"is_causal": True},
    "none": {},
    "causal, padded": {"is_causal": True, "kv_starts": torch.tensor([PADDING])},
}


def _flash(*inputs: torch.Tensor, **options: Any) -> Any:
    return stage("attention/flash")(*inputs, block_q=TILE, block_kv=TILE, **options)


class RunningRow(NamedTuple):
    """What the kernel has made of a query's keys so far."""

    max: float
    sum: float
    weights: np.ndarray  # exp(score - max), by key


def example_scores() -> torch.Tensor:
    """By query and key."""
    shares = torch.rand(QUERIES, STEPS, TILE, generator=torch.Generator().manual_seed(0)) ** 2
    scores = shares / shares.amax(-1, keepdim=True) * torch.tensor(TILE_MAXIMA)[..., None]
    return scores.flatten(1)


@functools.cache
def running_rows(query: int) -> list[RunningRow]:
    """Before the first tile, and after each.

    Sequence b of the batch ends after tile b. With one-hot values its output is its weights over
    their sum, and since the largest weight is 1, that gives the sum as well.
    """
    one_hot = torch.eye(STEPS * TILE)
    q, k = one_hot[:1], example_scores()[query, :, None] * one_hot[0]
    batch = (x.expand(STEPS, 1, -1, -1) for x in (q, k, one_hot))
    ends = TILE * torch.arange(1, STEPS + 1)
    out, lse = _flash(*batch, scale=1, kv_lens=ends, return_lse=True)

    rows = [RunningRow(-math.inf, 0, np.empty(0))]
    for shares, log_sum_exp, end in zip(out.flatten(1), lse.flatten(), ends, strict=True):
        total = 1 / float(shares.max())
        weights = total * shares[:end].numpy()
        rows.append(RunningRow(float(log_sum_exp) - math.log(total), total, weights))
    return rows


def correction_of(query: int, tile: int) -> float:
    """The factor by which this tile shrinks the earlier weights."""
    old, new = running_rows(query)[tile : tile + 2]
    return float(new.weights[: tile * TILE].sum()) / old.sum if old.sum else 0


def online_softmax() -> Panel:
    controls = {
        "query": Control("query", range(QUERIES), slider=True),
        "tile": Control("tile", range(STEPS), 1, slider=True),
    }
    return Panel("The online softmax, a tile at a time", _draw_online, controls, height=4.6)


def _draw_online(figure: Figure, query: int, tile: int) -> None:
    old, new = running_rows(query)[tile : tile + 2]
    corrected, added = np.split(new.weights, [tile * TILE])
    earlier, current, later = np.split(
        example_scores()[query].numpy(), [tile * TILE, len(new.weights)]
    )

    top, bottom = figure.subplots(2, 1, sharex=True)
    _draw_bars(top, earlier, 0, color=style.BLUE)
    _draw_bars(top, current, tile, color=style.ORANGE)
    _draw_bars(top, later, tile + 1, color=style.FAINT)
    top.axhline(new.max, color=style.INK, ls="--", lw=1, label=f"maximum so far: {new.max:.3g}")
    top.set(title="Scores", ylim=(0, max(TILE_MAXIMA[query]) * 1.1))

    _draw_bars(bottom, old.weights, 0, color=style.PALE_BLUE, label="as they were")
    _draw_bars(bottom, corrected, 0, color=style.BLUE, label="rescaled")
    _draw_bars(bottom, added, tile, color=style.ORANGE, label="this tile")
    bottom.set(title="Unnormalised probabilities: exp(score − the maximum so far)", ylim=(0, 1.1))
    centres = _positions(0, STEPS * TILE).reshape(STEPS, TILE).mean(-1)
    bottom.set_xticks(centres, [f"tile {number}" for number in range(STEPS)])
    for axes in (top, bottom):
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    stays = math.isclose(old.max, new.max, rel_tol=1e-4)
    change = "stays at" if stays else f"rises from {old.max:.3g} to"
    correction = correction_of(query, tile)
    style.headline(
        figure,
        f"The maximum {change} {new.max:.3g}, so the correction is {correction:.2f}\n"
        f"sum = {old.sum:.2f} × {correction:.2f} + {added.sum():.2f} = {new.sum:.2f}",
    )
    style.footnote(
        figure,
        f"Read from attention/flash with tiles of {TILE} keys, stopped after each tile by kv_lens. "
        "One-hot values make its output show every probability. It keeps only their sum, "
        "which shrinks as they do.",
    )


def _draw_bars(axes: Axes, heights: np.ndarray, first_tile: int, **look: Any) -> None:
    if heights.size:
        axes.bar(_positions(first_tile, heights.size), heights, **look)


def _positions(first_tile: int, count: int) -> np.ndarray:
    """Where keys stand along the x axis, with a gap after each tile."""
    keys = first_tile * TILE + np.arange(count)
    return keys + 2 * (keys // TILE)


class Walk(NamedTuple):
    """The rows of q that one block loaded, and those of k, tile by tile."""

    queries: list[int]
    steps: list[list[int]]

    def keys_at(self, step: int) -> list[int]:
        """Empty once the block has ended."""
        return self.steps[step] if step < len(self.steps) else []


@functools.cache
def walks(mask: str) -> list[Walk]:
    """By block."""
    q, k, v = (torch.zeros(1, 1, LENGTH, NARROW_HEAD) for _ in range(3))
    loads = defaultdict(list)
    for request in log_requests(_flash, q, k, v, **MASKS[mask]):
        if request.access == "global load":
            loads[request.block].append(request)

    def walk(requests: list[Request]) -> Walk:
        keys = rows_touched(requests, k)
        steps = [keys[first : first + TILE] for first in range(0, len(keys), TILE)]
        return Walk(rows_touched(requests, q), steps)

    return [walk(loads[block]) for block in sorted(loads)]


def tiles_visited(mask: str) -> int:
    return sum(len(walk.steps) for walk in walks(mask))


def causal_tiles() -> Panel:
    for mask in MASKS:
        walks(mask)  # now, so that no control has to wait for a trace
    controls = {
        "block": Control("block", range(BLOCKS), 2, slider=True),
        "step": Control("step", range(BLOCKS), 3, slider=True),
        "mask": Control("mask", list(MASKS)),
    }
    return Panel("The tiles under a causal mask", _draw_causal, controls, height=4.6)


def _draw_causal(figure: Figure, block: int, step: int, mask: str) -> None:
    axes = canvas(figure, 2.15 * LENGTH, 1.08 * LENGTH)
    left, top = 0.24 * LENGTH, 0.07 * LENGTH
    for number, (queries, steps) in enumerate(walks(mask)):
        y, chosen = top + queries[0], number == block
        weight = "bold" if chosen else "normal"
        label(axes, (left - 2, y + TILE / 2), f"block {number}", ha="right", weight=weight)
        for turn, keys in enumerate(steps):
            done = style.ORANGE if turn == step else style.BLUE
            fill = done if chosen and turn <= step else style.PALE_BLUE
            box(axes, (left + keys[0], y), (len(keys), len(queries)), fill, "white")
    grid(axes, (left, top), BLOCKS, 1, (LENGTH, TILE))
    if MASKS[mask].get("is_causal"):
        axes.plot([left, left + LENGTH], [top, top + LENGTH], color=style.INK, lw=1)
    label(axes, (left + LENGTH / 2, top / 2), "keys →")
    label(axes, (0, top + LENGTH / 2), "← queries", rotation=90)
    _draw_legend(axes, block)

    visited = tiles_visited(mask)
    style.headline(
        figure,
        f"The kernel visits {visited} of {BLOCKS**2} tiles: {visited / BLOCKS**2:.0%}\n"
        f"Block {block} {_describe_step(walks(mask)[block], step)}",
    )
    padded = f" The first {PADDING} keys are padding." if "kv_starts" in MASKS[mask] else ""
    style.footnote(
        figure,
        f"From the addresses that attention/flash loaded, for {LENGTH} tokens in tiles of {TILE} × "
        f"{TILE}.{padded}",
    )


def _draw_legend(axes: Axes, block: int) -> None:
    meanings = {
        style.ORANGE: f"block {block} loads these keys now",
        style.BLUE: "it is done with these",
        style.PALE_BLUE: "loaded later, or by another block",
        "white": "never loaded",
    }
    for number, (fill, meaning) in enumerate(meanings.items()):
        x, y, swatch = 1.34 * LENGTH, (0.32 + 0.14 * number) * LENGTH, 0.08 * LENGTH
        box(axes, (x, y), (swatch, swatch), fill, style.MUTED)
        label(axes, (x + 1.4 * swatch, y + swatch / 2), meaning, ha="left")


def _describe_step(walk: Walk, step: int) -> str:
    queries = f"has queries {walk.queries[0]} to {walk.queries[-1]}"
    if keys := walk.keys_at(step):
        return f"{queries}, and in step {step} loads keys {keys[0]} to {keys[-1]}"
    ending = f"ended with step {len(walk.steps) - 1}" if walk.steps else "loads no key at all"
    return f"{queries}, and {ending}"


def flash_time_budget() -> Panel:
    controls = {"head_dim": Control("head_dim", USUAL_HEAD_DIMS)}
    return Panel("What flash attention can save", _draw_budget, controls, height=3.9)


def _draw_budget(figure: Figure, head_dim: int) -> None:
    case = small_attention(SIZES[-1], "fp16", head_dim)
    field = [Contender.of(stage(name)) for name in ("attention/tiled", "attention/flash")]
    speeds = speeds_for(case, field[-1])
    ceilings = speeds.experiment("ceilings")
    round_trip = 2 * case.batch * case.heads * case.length**2 * case.problem.dtype.itemsize
    floors = {
        "the matmuls, at the CUDA cores' peak": case.flops / ceilings["CUDA cores TFLOP/s"],
        "P's round trip, at peak bandwidth": round_trip / ceilings["memory TB/s"],
    }
    times = {name: picoseconds / 1e9 for name, picoseconds in floors.items()}
    colors = [style.MUTED] * len(floors)
    for causal in (False, True):
        for contender, each in speeds.measure(replace(case, causal=causal), field).items():
            times[contender.name + (", causal" if causal else "")] = each.ms
            colors.append(style.color_of(contender.name))

    axes = figure.subplots()
    style.labelled_bars(axes, times, [f"{rounded(ms)} ms" for ms in times.values()], colors)
    axes.set_xlabel("milliseconds")
    style.headline(figure, f"Where the time goes on {case}")
    style.footnote(figure, f"{speeds.provenance(field)} The grey bars are computed, for no mask.")


PICTURES = {
    "online_softmax": online_softmax,
    "causal_tiles": causal_tiles,
    "flash_time_budget": flash_time_budget,
}
