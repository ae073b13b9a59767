"""Pictures for attention/tiled: its two kernels, what 16 bits can hold, and the corrections."""

from collections.abc import Callable

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.lessons.drawing.shapes import Point, box, canvas, grid, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

TILES, TILE_SIDE = 4, 3.0  # along one side of the drawn matrix, and on the canvas
SIDE = TILES * TILE_SIDE
TOP = 6.0

KEYS_PER_TILE = 8
LEVELS = (1, 3, 10, 30, 100, 300, 1000)
SAMPLE_ROWS = 256

ROW_OF_SCORES = (
    (1.0, 2.2, 0.4, 1.7, 2.6, 0.9),
    (3.1, 1.5, 4.0, 2.4, 0.7, 3.4),
    (0.3, 1.4, 0.6, 1.1, 0.2, 0.8),
    (2.0, 3.3, 1.2, 2.7, 1.8, 0.5),
)


def attention_tiles() -> Panel:
    controls = {
        "row": Control("tile of queries", range(TILES), 1, slider=True),
        "col": Control("tile of keys", range(TILES), 2, slider=True),
    }
    return Panel("The two kernels of tiled attention", _draw_tiles, controls, height=4.2)


def _draw_tiles(figure: Figure, row: int, col: int) -> None:
    axes = canvas(figure, 44, 20)
    whole_row = {(row, each): style.PALE_ORANGE for each in range(TILES)}
    all_values = {(each, 0): style.PALE_BLUE for each in range(TILES)}

    label(axes, (0, 0.5), "store_weights: a block per tile of scores", ha="left", weight="bold")
    _draw_tiled(axes, (0, TOP), (TILES, 1), {(row, 0): style.BLUE}, "q")
    _draw_tiled(axes, (4, 2), (1, TILES), {(0, col): style.BLUE}, "")
    label(axes, (3, 3.5), "kᵀ")
    _draw_tiled(axes, (4, TOP), (TILES, TILES), {(row, col): style.ORANGE}, "P, in 16 bits")

    label(axes, (22, 0.5), "weigh_values: a block per tile of queries", ha="left", weight="bold")
    stored = whole_row | {(row, col): style.ORANGE}
    _draw_tiled(axes, (22, TOP), (TILES, TILES), stored, "the same P, read back")
    _draw_tiled(axes, (36, TOP), (TILES, 1), all_values | {(col, 0): style.BLUE}, "v")
    _draw_tiled(axes, (41, TOP), (TILES, 1), {(row, 0): style.GREEN}, "out")
    label(axes, (35, TOP + SIDE / 2), "@", size=12)
    label(axes, (40, TOP + SIDE / 2), "=", size=12)

    style.headline(figure, "One block writes a tile of probabilities P, and another reads it back")
    style.footnote(
        figure,
        "A tile of P is BLOCK_Q × BLOCK_KV. Strong colours are in use now; pale ones are "
        "what the same block takes in its other steps.",
    )


def _draw_tiled(
    axes: Axes, corner: Point, tiles: tuple[int, int], fills: dict[tuple[int, int], str], name: str
) -> None:
    (x, y), (rows, cols), cell = corner, tiles, (TILE_SIDE, TILE_SIDE)
    for (row, col), fill in fills.items():
        box(axes, (x + col * TILE_SIDE, y + row * TILE_SIDE), cell, fill)
    grid(axes, corner, rows, cols, cell)
    label(axes, (x + cols * TILE_SIDE / 2, y + rows * TILE_SIDE + 1), name)


def _via_scores(scores: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return scores.to(dtype).double().softmax(-1)


def _via_exponentials(scores: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    stored = scores.exp().to(dtype).double()
    return stored / stored.sum(-1, keepdim=True)


def _via_tile_weights(scores: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    tiles = scores.unflatten(-1, (-1, KEYS_PER_TILE))
    tile_max = tiles.amax(-1, keepdim=True)
    stored = (tiles - tile_max).exp().to(dtype).double()
    corrections = (tile_max - tile_max.amax(-2, keepdim=True)).exp()
    weights: torch.Tensor = (stored * corrections).flatten(-2)
    return weights / weights.sum(-1, keepdim=True)


# Each way to store a row in 16 bits: the weights that come back from it, its colour and its marker.
STORAGE: dict[str, tuple[Callable[[torch.Tensor, torch.dtype], torch.Tensor], str, str]] = {
    "score": (_via_scores, style.RED, "x"),
    "exp(score)": (_via_exponentials, style.MUTED, "+"),
    "exp(score − tile maximum)": (_via_tile_weights, style.BLUE, "."),
}


def sixteen_bit_scores() -> Panel:
    controls = {
        "dtype": Control("dtype", ("bf16", "fp16")),
        "level": Control("scores near", LEVELS, 300, slider=True),
    }
    return Panel("Three ways to store a score in 16 bits", _draw_storage, controls, height=4.2)


def _draw_storage(figure: Figure, dtype: str, level: int) -> None:
    seeded = torch.Generator().manual_seed(0)
    spread = torch.randn(SAMPLE_ROWS, TILES * KEYS_PER_TILE, generator=seeded, dtype=torch.float64)
    exact = spread.softmax(-1)  # whatever is added to a whole row

    one_row, errors = figure.subplots(1, 2)
    one_row.bar(range(exact.shape[1]), exact[0].numpy(), color=style.FAINT, label="exact")
    errors.axvline(level, color=style.FAINT, lw=10, zorder=0)
    for name, (recover, color, marker) in STORAGE.items():
        weights = recover(spread + level, DTYPES[dtype])[0].numpy()
        one_row.plot(weights, marker, color=color, ms=6)
        misplaced = [(recover(spread + each, DTYPES[dtype]) - exact).abs() for each in LEVELS]
        percent = [100 * float(each.sum(-1).mean()) / 2 for each in misplaced]
        errors.plot(LEVELS, percent, marker=marker, ms=7, color=color, label=name)

    one_row.set(title=f"One row, with scores near {level:,}", xlabel="key", ylabel="probability")
    style.log_axis(errors, "scores near", which="x")
    style.log_axis(errors, "% of probability misplaced")
    errors.set(title=f"The mean of {SAMPLE_ROWS} rows", ylim=(0.001, 100))
    errors.legend(loc="upper left")
    style.headline(figure, f"The softmax's error from storing it in {dtype}")
    style.footnote(
        figure,
        "Standard normal scores, with one number added to all, which changes no exact result (grey "
        "bars). Only the storing is rounded. Where exp(score) is missing, it has overflowed.",
    )


def tile_corrections() -> Panel:
    control = Control("add to tile 2", (0, 2, 4, 6), slider=True)
    return Panel("Correcting each tile", _draw_corrections, {"raised_by": control}, height=4.8)


def _draw_corrections(figure: Figure, raised_by: int) -> None:
    scores = torch.tensor(ROW_OF_SCORES)
    scores[2] += raised_by
    tile_max = scores.amax(-1, keepdim=True)
    stored, corrections = (scores - tile_max).exp(), (tile_max - scores.max()).exp()

    top, middle, bottom = figure.subplots(3, 1, sharex=True)
    maxima = [f"maximum {each:.1f}" for each in tile_max.flatten()]
    sums = [f"sum {each:.2f}" for each in stored.sum(-1)]
    factors = [f"× {each:.2g}" for each in corrections.flatten()]
    _draw_row(top, scores, maxima, style.MUTED, "Scores")
    _draw_row(middle, stored, sums, style.ORANGE, "Stored: exp(score − the tile's maximum)")
    title = "Read back, times exp(the tile's maximum − the row's): exp(score − the row's maximum)"
    _draw_row(bottom, stored * corrections, factors, style.BLUE, title)
    style.headline(figure, "Each tile has its own shift, and one factor rescales it")


def _draw_row(axes: Axes, tiles: torch.Tensor, notes: list[str], color: str, title: str) -> None:
    width, tallest = tiles.shape[1], float(tiles.max())
    centres = []
    for number, (tile, note) in enumerate(zip(tiles, notes, strict=True)):
        first = number * (width + 1)
        centres.append(first + (width - 1) / 2)
        axes.bar(range(first, first + width), tile.numpy(), color=color)
        label(axes, (centres[-1], 1.18 * tallest), note)
    axes.set(title=title, ylim=(0, 1.35 * tallest))
    axes.set_xticks(centres, [f"tile {number}" for number in range(len(tiles))])


PICTURES = {
    "attention_tiles": attention_tiles,
    "sixteen_bit_scores": sixteen_bit_scores,
    "tile_corrections": tile_corrections,
}
