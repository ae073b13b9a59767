"""Lesson 13: the nest of block, warp and thread tiles, and the banks that a warp's layout reads."""

import itertools

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, Cell
from llmspeed_lab.lessons.drawing.shapes import Point, box, canvas, grid, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

Shape = tuple[int, int]

LANES_M, LANES_N, VECTOR = 4, 8, 4  # as in 13_register.cu
WARPS_M, WARPS_N = 4, 2  # of a block of 256 threads
THREAD_TILES = ((4, 4), (8, 4), (8, 8), (8, 16))

_BLOCKS_ACROSS, _BLOCK = 4, (1, 2)  # the output that is drawn, and the block that is opened
_TITLE = {"ha": "left", "size": 10.5}
_SIDE = 8.0  # of each of the nest's three drawings


def squares_of(thread_tile: Shape, lane: int) -> list[Cell]:
    """The 4×4 squares of its warp tile that a lane computes, counted in squares."""
    row, col = divmod(lane, LANES_N)
    down, across = (range(side // VECTOR) for side in thread_tile)
    return [(row + i * LANES_M, col + j * LANES_N) for i, j in itertools.product(down, across)]


def first_reads(thread_n: int, *, interleaved: bool) -> list[int]:
    """The vector in a row of b's tile that each of lanes 0 to 7 reads first."""
    return [lane if interleaved else lane * thread_n // VECTOR for lane in range(LANES_N)]


def tile_nest() -> Panel:
    controls = {
        "thread_tile": Control("thread tile", THREAD_TILES[2:]),
        "warp": Control("warp", [0, 3, 7], default=3, slider=True),
        "lane": Control("lane", [0, 10, 31], default=10, slider=True),
    }
    return Panel("Block, warp and thread tiles", _draw_nest, controls, height=4.2)


def _draw_nest(figure: Figure, thread_tile: Shape, warp: int, lane: int) -> None:
    axes = canvas(figure, 34, 13.6)
    warp_m, warp_n = LANES_M * thread_tile[0], LANES_N * thread_tile[1]
    block_m, block_n = WARPS_M * warp_m, WARPS_N * warp_n
    top, lefts = 1.8, (0.3, 11.6, 22.9)

    cell = (_SIDE / _BLOCKS_ACROSS, _SIDE / _BLOCKS_ACROSS)
    grid(axes, (lefts[0], top), _BLOCKS_ACROSS, _BLOCKS_ACROSS, cell)
    _open(axes, (lefts[0], top), _BLOCK, cell, ((lefts[1], top), _SIDE), style.PALE_BLUE)

    box(axes, (lefts[1], top), (_SIDE, _SIDE), style.PALE_BLUE)
    cell, height = (_SIDE / WARPS_N, _SIDE / WARPS_M), _SIDE * 0.7
    opened = (lefts[2], top + (_SIDE - height) / 2)
    grid(axes, (lefts[1], top), WARPS_M, WARPS_N, cell)
    _open(axes, (lefts[1], top), divmod(warp, WARPS_N), cell, (opened, height), style.PALE_ORANGE)
    for number in range(WARPS_M * WARPS_N):
        row, col = divmod(number, WARPS_N)
        label(
            axes, (lefts[1] + (col + 0.5) * cell[0], top + (row + 0.5) * cell[1]), f"warp {number}"
        )

    rows, cols, width = warp_m // VECTOR, warp_n // VECTOR, 10.8
    cell = (width / cols, height / rows)
    box(axes, opened, (width, height), style.PALE_ORANGE)
    for row, col in squares_of(thread_tile, lane):
        box(axes, (opened[0] + col * cell[0], opened[1] + row * cell[1]), cell, style.GREEN)
    grid(axes, opened, rows, cols, cell)

    levels = [
        ("The output", "Block tile", (block_m, block_n), "a block", "global memory"),
        ("One block tile", "Warp tile", (warp_m, warp_n), "a warp", "shared memory"),
        ("One warp tile", "Thread tile", thread_tile, "a lane", "shared memory"),
    ]
    inks = (style.BLUE, style.ORANGE, style.GREEN)
    for left, ink, (whole, part, (m, n), owner, source) in zip(lefts, inks, levels, strict=True):
        label(axes, (left, top - 0.8), whole, ha="left", size=10.5)
        label(
            axes, (left, top + _SIDE + 1), f"{part}: {m}×{n}", ha="left", color=ink, weight="bold"
        )
        needs = f"For each k, {owner} reads\n{m} + {n} values from {source}"
        label(axes, (left, top + _SIDE + 2.4), needs, ha="left", size=9, linespacing=1.4)
    style.headline(figure, f"Three levels of tiles, down to lane {lane} of warp {warp}")
    style.footnote(figure, "Not to scale. On the right, a cell is a square of 4×4 outputs.")


def _open(
    axes: Axes, corner: Point, place: Cell, cell: Point, into: tuple[Point, float], fill: str
) -> None:
    """Fills one cell of a grid, and widens it into the left edge of the next drawing."""
    x, y = corner[0] + place[1] * cell[0], corner[1] + place[0] * cell[1]
    (left, top), height = into
    box(axes, (x, y), cell, fill, style.INK, zorder=3)
    rays = [(x + cell[0], y), (left, top), (left, top + height), (x + cell[0], y + cell[1])]
    axes.add_patch(Polygon(rays, facecolor="none", edgecolor=style.MUTED, ls=":", zorder=3))


def lane_patches() -> Panel:
    controls = {
        "patch": Control("thread tile", THREAD_TILES, default=(8, 8)),
        "lane": Control("lane", [0, 1, 7, 8, 10, 31], default=10, slider=True),
    }
    return Panel("Which lane owns which outputs", _draw_layouts, controls, height=5.9)


def _draw_layouts(figure: Figure, patch: Shape, lane: int) -> str:
    axes = canvas(figure, 36, 20.4)
    left, width = 3.4, 32.0
    rows, cols = LANES_M * patch[0] // VECTOR, LANES_N * patch[1] // VECTOR
    cell = (width / cols, 1.0)
    plain = _draw_read(axes, (left, 1.4), cell, cols, "Side by side", patch[1], interleaved=False)
    spread = _draw_read(axes, (left, 6.2), cell, cols, "Interleaved", patch[1], interleaved=True)

    top = 12.0
    label(
        axes, (left, top - 0.9), f"The interleaved warp tile, and lane {lane}'s squares", **_TITLE
    )
    for owner in range(LANES):
        for row, col in squares_of(patch, owner):
            x, y = left + col * cell[0], top + row
            if owner == lane:
                box(axes, (x, y), cell, style.GREEN)
            ink = "white" if owner == lane else style.MUTED
            label(axes, (x + cell[0] / 2, y + 0.5), str(owner), size=7.5, color=ink)
    grid(axes, (left, top), rows, cols, cell)
    style.headline(
        figure, f"Lanes 0 to 7 read their first vector of b, with {patch[0]}×{patch[1]} each"
    )
    style.footnote(
        figure,
        "Above: one row of the tile of b, in vectors of 4 floats, each with the lane that needs "
        "it. Dark: read by this instruction, and red where that conflicts. Below: a cell is a "
        "square of 4×4 outputs.",
    )
    return f"wavefronts for eight lanes: {plain} side by side, {spread} interleaved"


def _draw_read(
    axes: Axes,
    corner: Point,
    cell: Point,
    cols: int,
    name: str,
    thread_n: int,
    *,
    interleaved: bool,
) -> int:
    """Returns the wavefronts that it takes."""
    (left, top), read = corner, first_reads(thread_n, interleaved=interleaved)
    queues = banks.bank_queues([vector * banks.CHUNK_BYTES for vector in read])
    for vector in range(cols):
        x, bank = left + vector * cell[0], vector * VECTOR % banks.BANKS
        owner = vector % LANES_N if interleaved else vector * VECTOR // thread_n
        marked = style.RED if len(queues.get(bank, ())) > 1 else style.GREEN
        is_read, middle = vector in read, x + cell[0] / 2
        box(axes, (x, top), cell, marked if is_read else style.PALE_ORANGE)
        label(
            axes, (middle, top + 0.5), str(owner), size=8, color="white" if is_read else style.INK
        )
        text = f"{bank}–{bank + VECTOR - 1}" if cell[0] > 1 else str(bank)
        look = {"color": marked, "weight": "bold"} if is_read else {"color": style.MUTED}
        label(axes, (middle, top + 1.6), text, size=7.5, **look)
    grid(axes, corner, 1, cols, cell)
    for y, text in ((0.5, "lane"), (1.6, "banks" if cell[0] > 1 else "first bank")):
        label(axes, (left - 0.3, top + y), text, ha="right", size=8.5, color=style.MUTED)
    wavefronts = max(map(len, queues.values()))
    cost = f"{wavefronts} lanes to a bank, so {wavefronts} wavefronts"
    cost = cost if wavefronts > 1 else "each bank once, so 1 wavefront"
    label(axes, (left, top - 0.8), f"{name}: {cost}", **_TITLE)
    return wavefronts
