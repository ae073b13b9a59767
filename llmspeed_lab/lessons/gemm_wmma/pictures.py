"""Lesson 14: a warp's fragments, padded rows in the banks, and sizes near a multiple of a tile."""

import itertools

import torch
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.case import Case
from llmspeed_lab.families.gemm import NEAR_A_TILE, GemmCase
from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.drawing.gemm_traces import Run, run_block
from llmspeed_lab.lessons.drawing.paired_bars import draw_beside_cublas
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

# A block's tiles, in fragments.
FRAGMENT = 16
BLOCK_M, BLOCK_N, BLOCK_K = 8, 8, 4
WARPS_M, WARPS_N = 2, 4
WARP_M, WARP_N = BLOCK_M // WARPS_M, BLOCK_N // WARPS_N

PADDINGS = (0, 8, 16)
BAR_WIDTH = 0.4


def warp_fragments() -> Panel:
    controls = {
        "warp": Control("warp", [0, 1, 3, 5, 7], default=5, slider=True),
        "k": Control("k", range(0, BLOCK_K * FRAGMENT, FRAGMENT), default=16, slider=True),
    }
    return Panel("A warp tile of fragments", _draw_fragments, controls, height=4.4)


def _draw_fragments(figure: Figure, warp: int, k: int) -> None:
    axes = canvas(figure, 26, 12.7)
    left, top = 2 + BLOCK_K + 0.5, BLOCK_K + 0.6  # of the sums
    a, b = (2, top), (left, 0.1)
    row, col = warp // WARPS_N * WARP_M, warp % WARPS_N * WARP_N
    box(axes, (a[0], top + row), (BLOCK_K, WARP_M), style.PALE_BLUE)
    box(axes, (a[0] + k // FRAGMENT, top + row), (1, WARP_M), style.BLUE)
    box(axes, (left + col, b[1]), (WARP_N, BLOCK_K), style.PALE_ORANGE)
    box(axes, (left + col, b[1] + k // FRAGMENT), (WARP_N, 1), style.ORANGE)
    box(axes, (left + col, top + row), (WARP_N, WARP_M), style.PALE_GREEN)
    grid(axes, a, BLOCK_M, BLOCK_K)
    grid(axes, b, BLOCK_K, BLOCK_N)
    grid(axes, (left, top), BLOCK_M, BLOCK_N)
    for number, (i, j) in enumerate(itertools.product(range(WARPS_M), range(WARPS_N))):
        x, y = left + j * WARP_N, top + i * WARP_M
        box(axes, (x, y), (WARP_N, WARP_M), edge=style.INK, zorder=3)
        label(axes, (x + WARP_N / 2, y + 0.5), f"warp {number}", size=8)

    m, n, depth = (FRAGMENT * side for side in (BLOCK_M, BLOCK_N, BLOCK_K))
    label(axes, (a[0] - 0.6, top + BLOCK_M / 2), f"tile of a, {m}×{depth}", rotation=90)
    beside = left + BLOCK_N + 0.7
    label(axes, (beside, b[1] + BLOCK_K / 2), f"tile of b, {depth}×{n}", ha="left")
    products = WARP_M * WARP_N
    note = (
        f"accumulators, {m}×{n}, in registers\n\n"
        f"For k = {k} to {k + FRAGMENT - 1}, warp {warp} loads\n"
        f"{WARP_M} fragments of a and {WARP_N} of b,\nand multiplies all {products} pairs:\n"
        f"{products * FRAGMENT**3:,} multiply-adds."
    )
    label(axes, (beside, top + BLOCK_M / 2), note, ha="left", linespacing=1.4)
    style.headline(figure, "The outer product again, in which every cell is a 16×16 fragment")


def padded_rows() -> Panel:
    for padding in PADDINGS:  # each is a build of its own, which a control should not wait for
        padded_run(padding)
    controls = {
        "padding": Control("padding", PADDINGS, default=8),
        "warp": Control("warp", [0, 3, 4, 7], slider=True),
        "chunk": Control("chunk", [0, 1, 4, 7], slider=True),
    }
    return Panel("Padded rows in the banks", _draw_padded_rows, controls, height=4.1)


def padded_run(padding: int) -> Run:
    m, n, k = (FRAGMENT * side for side in (BLOCK_M, BLOCK_N, BLOCK_K))
    return run_block(
        "gemm/wmma", (m, n, k), torch.float16, block_m=m, block_n=n, block_k=k, padding=padding
    )


def _draw_padded_rows(figure: Figure, padding: int, warp: int, chunk: int) -> None:
    axes = canvas(figure, 37.5, 13.6)
    for left, spare in ((2, 0), (21.3, padding)):
        square = banks.square_of_a(padded_run(spare), warp, chunk)
        banks.draw_tile_in_banks(axes, (left, 2.3), f"padding={spare}", square)
    style.headline(figure, banks.describe(square, warp, chunk))
    style.footnote(
        figure,
        "Traced shared memory, in lines of 128 bytes. A cell is a chunk of 16 bytes, named by its "
        "row and its number in that row. Grey: padding.",
    )


def near_a_tile() -> Panel:
    stage = Control("stage", ["gemm/wmma", "gemm/mma"])
    return Panel("Speed at sizes near 2048", _draw_near_a_tile, {"stage": stage}, height=4.4)


def _draw_near_a_tile(figure: Figure, stage: str) -> None:
    timed = registry.stage(stage)
    contender = Contender.of(timed)
    speeds = speeds_for(NEAR_A_TILE[0], contender)
    axes = figure.subplots()
    ticks: dict[Case, str] = {
        case: _describe(case, timed.tuning_rule(case.problem, speeds.gpu)) for case in NEAR_A_TILE
    }
    draw_beside_cublas(axes, speeds, contender, ticks, lambda _, rate: rounded(rate), BAR_WIDTH)
    axes.set_ylabel("useful TFLOP/s")
    axes.margins(x=0.01, y=0.1)
    style.headline(figure, "Nearly the same work, at very different speeds")
    style.footnote(
        figure,
        f"M = N = K, fp16, on {speeds.gpu.multiprocessors} SMs. Rows are aligned if each starts "
        f"at a multiple of 16 bytes. {speeds.provenance([contender])}",
    )


def _describe(case: GemmCase, tuning: dict[str, int]) -> str:
    blocks = ceil_div(case.m, tuning["block_m"]) * ceil_div(case.n, tuning["block_n"])
    rows = "unaligned" if case.k % banks.CHUNK_ELEMENTS else "aligned"
    return f"{case.m}\n{rows}\n{blocks} blocks"


PICTURES = {
    "warp_fragments": warp_fragments,
    "padded_rows": padded_rows,
    "near_a_tile": near_a_tile,
}
