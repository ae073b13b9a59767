"""Lesson 12: a block's walk along k, why it needs two barriers, and shared memory's banks."""

import functools
from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.lessons.drawing.banks import BANKS, bank_queues
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, addresses_of, run_block
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.lessons.drawing.timeline import Span, bar, time_axes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

SIZE = 16  # of the matrices in the walk
BLOCK_START = 8  # the first row and column of the block that is followed
THREAD_Y, THREAD_X = 1, 0
ZOOMED = 8  # the drawn width of a tile in shared memory

# How long each of three warps takes to fill its part of the tiles, and to multiply, in two steps.
FILL_TIMES = ((2.0, 1.5), (3.0, 2.5), (4.5, 2.0))
MULTIPLY_TIMES = ((2.5, 3.0), (4.5, 2.5), (3.0, 3.5))
BARRIERS = {"both": (True, True), "first only": (True, False), "second only": (False, True)}

TILE = 32  # of the run whose reads are sorted into banks
DEEPEST_SHOWN = 4


def tile_walk() -> Panel:
    controls = {
        "tile": Control("tile", [2, 4, 8], default=4),
        "k": Control("k", [0, 4, 8, 12], default=4, slider=True),
    }
    return Panel(
        "A block walks along k, one pair of tiles at a time", _draw_walk, controls, height=4.8
    )


def _draw_walk(figure: Figure, tile: int, k: int) -> None:
    axes = canvas(figure, 56.2, 32.5)
    k -= k % tile
    a, b, out = (0, 1.5), (20, 1.5), (40, 1.5)
    box(axes, (a[0], a[1] + BLOCK_START), (SIZE, tile), style.PALE_BLUE)
    box(axes, (b[0] + BLOCK_START, b[1]), (tile, SIZE), style.PALE_ORANGE)
    a_tile, b_tile = (a[0] + k, a[1] + BLOCK_START), (b[0] + BLOCK_START, b[1] + k)
    out_tile = (out[0] + BLOCK_START, out[1] + BLOCK_START)
    box(axes, a_tile, (tile, tile), style.BLUE)
    box(axes, b_tile, (tile, tile), style.ORANGE)
    box(axes, out_tile, (tile, tile), style.PALE_GREEN)
    box(axes, (out_tile[0] + THREAD_X, out_tile[1] + THREAD_Y), (1, 1), style.GREEN)
    for (x, y), name in ((a, "a"), (b, "b"), (out, "out: the block, and one thread")):
        grid(axes, (x, y), SIZE, SIZE)
        label(axes, (x + SIZE / 2, y - 1), name)

    a_shared, b_shared = (4, 22), (24, 22)
    _draw_shared_tiles(axes, a_shared, b_shared, tile)
    for (x, y), (shared_x, shared_y) in ((a_tile, a_shared), (b_tile, b_shared)):
        arrow(axes, (x + tile / 2, y + tile), (shared_x + ZOOMED / 2, shared_y - 0.2))
    style.headline(
        figure,
        f"Step {k // tile + 1} of {SIZE // tile}: the block fetches {2 * tile**2} elements, and "
        f"uses each of them {tile} times",
    )


def _draw_shared_tiles(axes: Axes, a: Point, b: Point, tile: int) -> None:
    cell = ZOOMED / tile
    box(axes, (0, a[1] - 1.5), (56, ZOOMED + 3.8), "#F6F6F6", zorder=0)
    box(axes, a, (ZOOMED, ZOOMED), style.PALE_BLUE)
    box(axes, b, (ZOOMED, ZOOMED), style.PALE_ORANGE)
    box(axes, (a[0], a[1] + THREAD_Y * cell), (ZOOMED, cell), style.BLUE)
    box(axes, (b[0] + THREAD_X * cell, b[1]), (cell, ZOOMED), style.ORANGE)
    for (x, y), name in ((a, "a_tile"), (b, "b_tile")):
        grid(axes, (x, y), tile, tile, (cell, cell))
        label(axes, (x + ZOOMED / 2, y + ZOOMED + 1.1), name)
        axes.plot(x + (THREAD_X + 0.5) * cell, y + (THREAD_Y + 0.5) * cell, "o", color=style.INK)
    note = f"The green thread fetches\nthe 2 dotted elements,\nand reads {2 * tile}."
    label(axes, (36, a[1] + 1), "Shared memory", ha="left", weight="bold")
    label(axes, (36, a[1] + 2.5), note, ha="left", va="top", linespacing=1.4)


@dataclass(frozen=True)
class _Step:
    """When each warp does the two halves of one step."""

    fills: list[Span]
    multiplies: list[Span]


def two_barriers() -> Panel:
    barriers = Control("barriers", list(BARRIERS))
    return Panel("Three warps and two barriers", _draw_barriers, {"barriers": barriers}, height=2.6)


def _schedule(barriers: tuple[bool, bool]) -> list[_Step]:
    clocks = [0.0] * len(FILL_TIMES)
    steps = []
    for step in range(len(FILL_TIMES[0])):
        halves = []
        for times, has_barrier in zip((FILL_TIMES, MULTIPLY_TIMES), barriers, strict=True):
            spans = [(now, now + own[step]) for now, own in zip(clocks, times, strict=True)]
            ends = [end for _, end in spans]
            clocks = [max(ends)] * len(ends) if has_barrier else ends
            halves.append(spans)
        steps.append(_Step(*halves))
    return steps


def _draw_barriers(figure: Figure, barriers: str) -> None:
    axes = figure.subplots()
    time_axes(axes, [f"warp {warp}" for warp in range(len(FILL_TIMES))], 15.6)
    all_read, races = 0.0, 0
    for number, step in enumerate(_schedule(BARRIERS[barriers]), start=1):
        all_filled = max(end for _, end in step.fills)
        for warp, (fill, multiply) in enumerate(zip(step.fills, step.multiplies, strict=True)):
            races += _draw_half(axes, warp, fill, f"fill {number}", all_read, style.PALE_BLUE)
            text = f"multiply {number}"
            races += _draw_half(axes, warp, multiply, text, all_filled, style.PALE_GREEN)
        all_read = max(end for _, end in step.multiplies)
        for time, has_barrier in zip((all_filled, all_read), BARRIERS[barriers], strict=True):
            if has_barrier:
                axes.axvline(time, color=style.INK, lw=2.5)

    verdict = "With both barriers, no warp meets a tile in the wrong state"
    if races:
        has_first, _ = BARRIERS[barriers]
        fault = (
            "overwrites tiles that others are still reading"
            if has_first
            else "reads tiles that others have not finished"
        )
        verdict = f"A race: a quick warp {fault}"
    style.headline(figure, verdict)
    style.footnote(figure, "Black lines are barriers, and gaps are waiting. The times are made up.")


def _draw_half(axes: Axes, warp: int, span: Span, text: str, safe_from: float, fill: str) -> bool:
    """Returns whether the warp starts too early."""
    too_early = span[0] < safe_from
    colors = (style.PALE_RED, style.RED) if too_early else (fill, style.MUTED)
    bar(axes, warp, span, f"{text}\ntoo early" if too_early else text, *colors)
    return too_early


def shared_banks() -> Panel:
    controls = {
        "warp": Control("warp y", [0, 1, 5, 31], default=5, slider=True),
        "step": Control("step i", [0, 1, 2, 9, 31], default=2, slider=True),
        "stride": Control("stride", [1, 2, 3, 4, 32, 33], default=4, slider=True),
    }
    return Panel("A warp's reads, sorted into banks", _draw_banks, controls)


@functools.cache
def tile_reads(warp: int) -> tuple[list[list[int]], list[list[int]]]:
    """The addresses that a warp of gemm/tiled reads in a_tile and in b_tile, step by step."""
    run = run_block("gemm/tiled", (TILE, TILE, TILE), tile=TILE)
    reads = sorted(map(addresses_of, run.made_by(warp, "shared load")))
    a_tile = run.tile_of(run.a)
    return [r for r in reads if r[0] in a_tile], [r for r in reads if r[0] not in a_tile]


def strided_read(stride: int) -> list[int]:
    requests = log_requests(probes_beside(__file__).read_shared, torch.empty(LANES), stride)
    (read,) = (request for request in requests if request.access == "shared load")
    return addresses_of(read)


def _draw_banks(figure: Figure, warp: int, step: int, stride: int) -> None:
    axes = canvas(figure, BANKS + 0.2, 13.4)
    of_a, of_b = tile_reads(warp)
    _draw_read(axes, 1.7, f"b_tile[{step}][x]: neighbouring words", of_b[step])
    _draw_read(axes, 4.9, f"a_tile[{warp}][{step}]: one word for all, a broadcast", of_a[step])
    _draw_read(axes, 8.1, f"For comparison: words at a stride of {stride}", strided_read(stride))
    style.headline(figure, "Each of the 32 banks hands out one word per wavefront")
    style.footnote(
        figure,
        "From traces. Columns are banks, and rows are wavefronts. A cell names the lanes that it "
        "serves.",
    )


def _draw_read(axes: Axes, top: float, name: str, addresses: list[int]) -> None:
    queues = bank_queues(addresses)
    wavefronts = max(map(len, queues.values()))

    for bank, words in queues.items():
        for turn, lanes in enumerate(words[:DEEPEST_SHOWN]):
            box(axes, (bank, top + turn), (1, 1), style.PALE_RED if turn else style.PALE_GREEN)
            text = "all" if len(lanes) == LANES else str(lanes[0])
            label(axes, (bank + 0.5, top + turn + 0.5), text, size=8)
    grid(axes, (0, top), min(wavefronts, DEEPEST_SHOWN), BANKS)
    if wavefronts > DEEPEST_SHOWN:
        more = f"... and {wavefronts - DEEPEST_SHOWN} more"
        label(axes, (0, top + DEEPEST_SHOWN + 0.6), more, ha="left", color=style.RED)

    for bank in range(BANKS):
        label(axes, (bank + 0.5, top - 0.3), str(bank), size=6.5, color=style.MUTED)
    cost, ink = (
        ("1 wavefront", style.GREEN) if wavefronts == 1 else (f"{wavefronts} wavefronts", style.RED)
    )
    label(axes, (0, top - 1.1), name, ha="left")
    label(axes, (BANKS, top - 1.1), cost, ha="right", color=ink, weight="bold")


PICTURES = {"tile_walk": tile_walk, "two_barriers": two_barriers, "shared_banks": shared_banks}
