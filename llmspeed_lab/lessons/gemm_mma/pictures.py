"""Lesson 15: fragments and ldmatrix, the swizzle, the pipeline, and what each step gains."""

import functools
import itertools
from dataclasses import dataclass

import torch
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from llmspeed_lab.core import registry
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.gemm import MMA_STEPS, GemmCase
from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, Cell, Run, addresses_of, run_block
from llmspeed_lab.lessons.drawing.probing import fragment_probes
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.lessons.drawing.steps import Gain, draw_counts, gain_pictures
from llmspeed_lab.lessons.drawing.timeline import Span, bar, time_axes
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

FRAGMENT = 16
SQUARE = 8  # fragments are made of 8×8 squares
LANES_PER_ROW = 4

BLOCK = (128, 128, 64)  # m, n and k of the run whose reads are sorted into banks

STEPS = 8
ONE_BLOCK = GemmCase(128, 128, 512)  # on which kernels are counted


@dataclass(frozen=True)
class _Fragment:
    name: str
    rows: int
    cols: int
    color: str
    tint: str


_FRAGMENTS = (
    _Fragment("a, 16×16\n4 registers per lane", 16, 16, style.BLUE, style.PALE_BLUE),
    _Fragment("b, 16×8\n2 registers per lane", 16, 8, style.ORANGE, style.PALE_ORANGE),
    _Fragment("accumulator, 16×8\n4 registers per lane", 16, 8, style.GREEN, style.PALE_GREEN),
)


def fragment_lanes() -> Panel:
    lane = Control("lane", [0, 1, 3, 4, 5, 18, 31], default=5, slider=True)
    return Panel("Which lane holds which element", _draw_lanes, {"lane": lane}, height=5.2)


@functools.cache
def lane_holders() -> list[dict[Cell, int]]:
    """The lane that holds each element of a, of b and of the accumulator."""
    numbered, identity = _numbered(), torch.eye(FRAGMENT).half()
    of_a, _, of_sums = _held_by_lanes(numbered, identity)
    _, of_b, _ = _held_by_lanes(identity, numbered)
    return [
        {divmod(number, FRAGMENT): lane for lane in range(LANES) for number in held[lane]}
        for held in (of_a, of_b, of_sums)
    ]


def accumulator_order(lane: int) -> list[Cell]:
    """The row and column of each of a lane's accumulators, in the order of its registers."""
    *_, of_sums = _held_by_lanes(_numbered(), torch.eye(FRAGMENT).half())
    return [divmod(number, FRAGMENT) for number in of_sums[lane]]


def _numbered() -> torch.Tensor:
    return torch.arange(FRAGMENT**2).view(FRAGMENT, FRAGMENT).half()


def _held_by_lanes(a: torch.Tensor, b: torch.Tensor) -> list[list[list[int]]]:
    held = [torch.zeros(LANES, 8).half(), torch.zeros(LANES, 4).half(), torch.zeros(LANES, 4)]
    fragment_probes().multiply(a, b, *held)
    return [values.int().tolist() for values in held]


def _draw_lanes(figure: Figure, lane: int) -> None:
    axes = canvas(figure, 37.2, 19.6)
    for fragment, holders, left in zip(_FRAGMENTS, lane_holders(), (0.1, 18.5, 29), strict=True):
        _draw_fragment(axes, (left, 2.2), fragment, holders, lane)
    label(axes, (17.3, 10.2), "@", size=13)
    order = (f"at[{i}] is {cell}" for i, cell in enumerate(accumulator_order(lane)))
    label(axes, (37, 19.1), f"Lane {lane}'s accumulators: {', '.join(order)}", ha="right")
    arrow(axes, (27, 10.2), (28.5, 10.2))
    style.headline(
        figure, f"The operands of one mma.sync (m16n8k16), and what lane {lane} holds of them"
    )
    style.footnote(
        figure,
        "Each element names the lane that received it on the emulator. The tint marks the group of "
        "four lanes around this one.",
    )


def _draw_fragment(
    axes: Axes, corner: Point, fragment: _Fragment, holders: dict[Cell, int], lane: int
) -> None:
    left, top = corner
    digits = []
    for (row, col), holder in holders.items():
        if holder // LANES_PER_ROW == lane // LANES_PER_ROW:
            fill = fragment.color if holder == lane else fragment.tint
            box(axes, (left + col, top + row), (1, 1), fill)
        digits.append(_outline(holder).transformed(Affine2D().translate(left + col, top + row)))
    # Hundreds of labels would take a second to draw. One collection of outlines is quick.
    inks = ["white" if holder == lane else style.MUTED for holder in holders.values()]
    axes.add_collection(PathCollection(digits, facecolors=inks, linewidths=0, zorder=5), False)
    grid(axes, corner, fragment.rows, fragment.cols)
    _outline_squares(axes, corner, fragment.rows, fragment.cols)
    label(axes, (left + fragment.cols / 2, top - 1.1), fragment.name)


def _outline_squares(axes: Axes, corner: Point, rows: int, cols: int) -> None:
    for y, x in itertools.product(range(0, rows, SQUARE), range(0, cols, SQUARE)):
        box(axes, (corner[0] + x, corner[1] + y), (SQUARE, SQUARE), edge=style.INK, zorder=3)


@functools.cache
def _outline(number: int) -> Path:
    """The number's digits, in the middle of the cell whose corner is (0, 0)."""
    text = TextPath((0, 0), str(number), size=0.46)
    left, bottom, right, top = text.get_extents().extents
    centred = Affine2D().translate(-(left + right) / 2, -(bottom + top) / 2)
    return text.transformed(centred.scale(1, -1).translate(0.5, 0.5))


def ldmatrix_lanes() -> Panel:
    lane = Control("lane", [0, 1, 5, 8, 18, 31], default=5, slider=True)
    return Panel("What ldmatrix is given, and delivers", _draw_ldmatrix, {"lane": lane}, height=5.2)


@functools.cache
def chunks_pointed_at() -> list[Cell]:
    """For each lane, the first element of the chunk of a whose address it gives to ldmatrix."""
    a = _numbered()
    requests = log_requests(_held_by_lanes, a, a.clone())
    tile = Run(a, a, a, requests).tile_of(a)
    reads = (addresses_of(request) for request in requests if request.access == "shared load")
    return [tile[address] for address in next(read for read in reads if read[0] in tile)]


def _draw_ldmatrix(figure: Figure, lane: int) -> str:
    axes = canvas(figure, 37.2, 19.6)
    left, right, top = 0.1, 21, 2.2
    for giver, (row, col) in enumerate(chunks := chunks_pointed_at()):
        if giver == lane:
            box(axes, (left + col, top + row), (SQUARE, 1), style.ORANGE)
        label(axes, (left + col + SQUARE / 2, top + row + 0.5), f"lane {giver}", size=8)
    grid(axes, (left, top), FRAGMENT, FRAGMENT // SQUARE, (SQUARE, 1))
    _outline_squares(axes, (left, top), FRAGMENT, FRAGMENT)
    given = "In shared memory: the lane that gives\nthe address of each 16-byte chunk"
    label(axes, (left + FRAGMENT / 2, top - 1.1), given)

    holders, (row, col) = lane_holders()[0], chunks[lane]
    received = "In registers: the lane that\nreceives each element"
    fragment = _Fragment(received, FRAGMENT, FRAGMENT, style.BLUE, "white")
    _draw_fragment(axes, (right, top), fragment, holders, lane)
    box(axes, (right + col, top + row), (SQUARE, 1), edge=style.ORANGE, lw=2.5, zorder=4)
    arrow(axes, (17, 10.2), (20.2, 10.2))
    label(axes, (18.6, 9.4), "ldmatrix")

    takers = sorted({holders[row, col + i] for i in range(SQUARE)})
    givers = sorted(
        {chunks.index((r, c - c % SQUARE)) for (r, c), h in holders.items() if h == lane}
    )
    goes = f"Its chunk goes to lanes {takers[0]} to {takers[-1]}"
    comes = f"Its four registers come from the chunks of lanes {', '.join(map(str, givers))}"
    label(axes, (left, 19.1), goes, ha="left", color=style.ORANGE, weight="bold")
    label(axes, (right + FRAGMENT, 19.1), comes, ha="right", color=style.BLUE, weight="bold")
    style.headline(figure, f"Lane {lane} points at one chunk, and receives parts of four")
    style.footnote(figure, "One ldmatrix of a 16×16 fragment of a, traced on the emulator.")
    return f"{goes}. {comes}."


def swizzled_rows() -> Panel:
    controls = {
        "warp": Control("warp", range(4), slider=True),
        "chunk": Control("chunk", range(banks.CHUNKS_PER_ROW), default=2, slider=True),
    }
    return Panel("Swizzled rows in the banks", _draw_swizzle, controls, height=3.5)


def swizzled_run(swizzle: int) -> Run:
    m, n, k = BLOCK
    tuning = dict(block_m=m, block_n=n, block_k=k, warps_m=2, warps_n=2, stages=2, swizzle=swizzle)
    return run_block("gemm/mma", BLOCK, torch.float16, linear=False, **tuning)


def _draw_swizzle(figure: Figure, warp: int, chunk: int) -> None:
    axes = canvas(figure, 37.5, 11.6)
    for swizzle, (left, name) in enumerate([(2, "Plain"), (21.3, "Swizzled")]):
        square = banks.square_of_a(swizzled_run(swizzle), warp, chunk)
        banks.draw_tile_in_banks(axes, (left, 2.3), name, square)
    style.headline(figure, banks.describe(square, warp, chunk))
    style.footnote(
        figure,
        "Traced shared memory, in lines of 128 bytes. A cell is a chunk of 16 bytes, named by its "
        "row and its number in that row.",
    )


def copy_ring() -> Panel:
    controls = {
        "stages": Control("pipeline stages", [2, 3, 4], default=3),
        "latency": Control("iterations that a copy takes", [0.75, 1.5, 2.5], default=1.5),
    }
    return Panel("The pipeline in time", _draw_ring, controls, height=3.4)


def _schedule(stages: int, latency: float) -> tuple[list[Span], list[Span]]:
    """When each step's tiles are copied, and when they are multiplied, which takes one unit."""
    copies = [(0.0, latency)] * (stages - 1)
    multiplies = []
    free = 0.0
    for step in range(STEPS):
        start = max(free, copies[step][1])
        free = start + 1
        copies.append((start, start + latency))
        multiplies.append((start, free))
    return copies[:STEPS], multiplies


def _draw_ring(figure: Figure, stages: int, latency: float) -> None:
    copies, multiplies = _schedule(stages, latency)
    first, last = multiplies[0][0], multiplies[-1][1]
    axes = figure.subplots()
    time_axes(axes, [*(f"buffer {slot}" for slot in range(stages)), "tensor cores"], last * 1.005)
    bar(axes, stages, (0, last), "", style.PALE_RED, "none")
    for step, (copy, multiply) in enumerate(zip(copies, multiplies, strict=True)):
        slot = step % stages
        bar(axes, slot, (copy[1], multiply[0]), "", style.FAINT, "none")
        bar(axes, slot, copy, f"copy {step}", style.PALE_BLUE, style.BLUE)
        bar(axes, slot, multiply, "read", style.PALE_GREEN, style.GREEN)
        bar(axes, stages, multiply, str(step), style.PALE_GREEN, style.GREEN)
    axes.axhline(stages - 0.5, color=style.MUTED, lw=0.6)
    busy = STEPS / (last - first)
    style.headline(
        figure,
        f"{stages} pipeline stages: after the prologue, tensor cores work {busy:.0%} of the time",
    )
    style.footnote(
        figure,
        "A model of one block, in which copies do not slow each other. Grey: landed, and "
        "not yet read. Red: the tensor cores wait.",
    )


def _draw_levels(figure: Figure) -> str:
    tile = dict(block_m=128, block_n=128, block_k=64)
    tunings = {"gemm/wmma": tile, "gemm/mma": tile | {"stages": 3}}
    kernels = {name: Contender.of(registry.stage(name), each) for name, each in tunings.items()}
    counts = ("sectors loaded", "wavefronts read", "bytes of shared memory")
    plots, colors = figure.subplots(1, len(counts), sharey=True), [*map(style.color_of, kernels)]
    said = draw_counts(plots, kernels, counts, ONE_BLOCK, colors)
    style.headline(figure, "The same global traffic, fewer wavefronts, and more shared memory")
    style.footnote(figure, f"Counted by the emulator for one block, on {ONE_BLOCK}.")
    return said


GAINS = {
    "ldmatrix": Gain("ldmatrix and mma.sync", ("wavefronts read", "bank conflicts")),
    "swizzle": Gain("The swizzle", ("wavefronts read", "bank conflicts")),
    "cp_async": Gain("Asynchronous copies", ("sectors loaded", "barriers")),
    "multistage": Gain("A third pipeline stage"),
    "wide_warp_tile": Gain("A larger warp tile", ("wavefronts read",)),
    "block_order": Gain("The rasterization order"),
    "fragment_prefetch": Gain("Prefetching fragments"),
}

PICTURES = {
    **gain_pictures(MMA_STEPS, GAINS, ONE_BLOCK),
    "memory_levels": lambda: Panel("What moves at each level", _draw_levels, height=2.0),
    "ldmatrix_lanes": ldmatrix_lanes,
    "fragment_lanes": fragment_lanes,
    "swizzled_rows": swizzled_rows,
    "copy_ring": copy_ring,
}
