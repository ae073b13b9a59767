"""Pictures for 10_gemm_naive: the size of the job, and how a grid of threads shares it out."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.registry import stage
from llmspeed_lab.families.gemm import LLAMA_LAYERS, square
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

SIDE = 32  # of a block, as in 10_naive.cu

LAYERS, PROMPT_TOKENS = 32, 4096  # Llama 3.1 8B
PROMPT_FLOPS = LAYERS * sum(case.flops for case in LLAMA_LAYERS if case.m == PROMPT_TOKENS)

M, N, K = 80, 112, 40  # a product whose edges cut through blocks
BLOCKS_DOWN, BLOCKS_ACROSS = ceil_div(M, SIDE), ceil_div(N, SIDE)
GAP = 6
A, B, OUT = (0, K + GAP), (K + GAP, 0), (K + GAP, K + GAP)  # the matrices' corners
THREADS = (0, 10, 20, 31)

CHIP_WIDTH, CHIP_HEIGHT = 54, 34


def prompt_time() -> Panel:
    naive = Control("with gemm/naive", [False, True])
    return Panel("The time for one prompt", _draw_prompt_time, {"naive": naive}, height=2.6)


def thread_per_output() -> Panel:
    controls = {
        "block": Control("blockIdx.x", range(BLOCKS_DOWN * BLOCKS_ACROSS), 6, slider=True),
        "x": Control("threadIdx.x", THREADS, 10, slider=True),
        "y": Control("threadIdx.y", THREADS, 20, slider=True),
    }
    return Panel("One thread per output", _draw_thread, controls, height=5.4)


def blocks_on_sms() -> Panel:
    size = Control("size", (64, 128, 256, 512, 1024, 4096), 256, slider=True)
    return Panel("Blocks are dealt out to SMs", _draw_blocks_on_sms, {"size": size}, height=4.2)


def _draw_prompt_time(figure: Figure, naive: bool) -> None:
    speeds, ours = speeds_for(), Contender.of(stage("gemm/naive"))
    ceilings = speeds.experiment("ceilings")
    rates = {
        "cuBLAS, FP16 on tensor cores": ceilings["tensor cores TFLOP/s"],
        "cuBLAS, FP32 on CUDA cores": ceilings["CUDA cores TFLOP/s"],
    }
    field = speeds.measure(square(2048, "fp32"), [ours]) if naive else {}
    rates |= {f"{contender.name}, FP32": each.tflops for contender, each in field.items()}
    seconds = {name: PROMPT_FLOPS / 1e12 / rate for name, rate in rates.items()}
    texts = [f"{rounded(seconds[name])} s at {rounded(rates[name])} TFLOP/s" for name in rates]

    axes = figure.subplots()
    style.labelled_bars(axes, seconds, texts, [style.MUTED, style.INK, style.color_of(ours.name)])
    axes.margins(x=0.45)
    axes.set_xlabel("seconds")
    style.headline(figure, f"The wait for a prompt's {rounded(PROMPT_FLOPS / 1e12)} trillion FLOPs")
    sizes = "4096 (ours at 2048)" if field else "4096"
    style.footnote(
        figure,
        f"The FLOPs divided by each kernel's rate on a square matmul of size {sizes}. "
        + speeds.provenance(list(field)),
    )


def _draw_thread(figure: Figure, block: int, x: int, y: int) -> None:
    down, across = divmod(block, BLOCKS_ACROSS)
    row, col = down * SIDE + x, across * SIDE + y
    is_inside = row < M and col < N
    axes = canvas(figure, 262, OUT[1] + BLOCKS_DOWN * SIDE + 8)
    _draw_matrices(axes)
    _draw_blocks(axes, block)
    if is_inside:
        box(axes, (A[0], A[1] + row), (K, 1), style.BLUE, style.BLUE)
        box(axes, (B[0] + col, B[1]), (1, K), style.ORANGE, style.ORANGE)
    spot = (OUT[0] + col + 0.5, OUT[1] + row + 0.5)
    if is_inside:
        arrow(axes, (A[0] + K, spot[1]), spot, style.BLUE, ls=":", shrinkB=4)
        arrow(axes, (spot[0], B[1] + K), spot, style.ORANGE, ls=":", shrinkB=4)
    axes.plot(*spot, "s" if is_inside else "x", color=style.INK, ms=6, zorder=6)

    working = (
        f"blocks_across = {BLOCKS_ACROSS}\n\n"
        f"row = {block} / {BLOCKS_ACROSS} * {SIDE} + {x}\n    = {row}\n\n"
        f"col = {block} % {BLOCKS_ACROSS} * {SIDE} + {y}\n    = {col}"
    )
    label(axes, (186, OUT[1]), working, ha="left", va="top", family="monospace", size=10.5)
    job = f"computes out[{row}, {col}]" if is_inside else "is over the edge, and returns at once"
    style.headline(figure, f"Thread ({x}, {y}) of block {block} {job}")
    style.footnote(figure, "Each numbered square is the tile of one block of 32×32 threads.")


def _draw_matrices(axes: Axes) -> None:
    box(axes, A, (K, M), style.PALE_BLUE, style.MUTED)
    box(axes, B, (N, K), style.PALE_ORANGE, style.MUTED)
    box(axes, OUT, (N, M), style.PALE_GREEN)
    label(axes, (A[0] + K / 2, A[1] - 5), f"a, {M}×{K}")
    label(axes, (B[0] + N + 3, K / 2), f"b, {K}×{N}", ha="left")
    label(axes, (OUT[0], OUT[1] + BLOCKS_DOWN * SIDE + 5), f"out, {M}×{N}, in green", ha="left")


def _draw_blocks(axes: Axes, chosen: int) -> None:
    for block in range(BLOCKS_DOWN * BLOCKS_ACROSS):
        down, across = divmod(block, BLOCKS_ACROSS)
        left, top = OUT[0] + across * SIDE, OUT[1] + down * SIDE
        edge, width = (style.INK, 2.2) if block == chosen else (style.MUTED, 0.6)
        box(axes, (left, top), (SIDE, SIDE), edge=edge, lw=width)
        label(axes, (left + 5, top + 5), str(block), color=edge)


def _draw_blocks_on_sms(figure: Figure, size: int) -> None:
    speeds = speeds_for()
    sms, across = speeds.gpu.multiprocessors, ceil_div(size, SIDE)
    blocks = across**2
    axes = canvas(figure, 100, CHIP_HEIGHT + 4)
    box(axes, (0, 4), (CHIP_HEIGHT, CHIP_HEIGHT), style.PALE_GREEN)
    grid(axes, (0, 4), across, across, (CHIP_HEIGHT / across,) * 2)
    label(axes, (0, 2), f"The grid: {blocks:,} blocks", ha="left")
    arrow(axes, (36, 21), (44, 21))
    label(axes, (46, 2), f"The GPU: {sms} SMs, and the blocks that each gets in all", ha="left")
    _draw_chip(axes, (46, 4), [len(range(sm, blocks, sms)) for sm in range(sms)])

    load = (
        f"{sms - blocks} of {sms} SMs have nothing to do" if blocks < sms else "every SM has work"
    )
    style.headline(figure, f"With an output of {size}×{size}, {load}")
    style.footnote(
        figure,
        "An even deal is shown. The hardware gives the next block to whichever SM has room. "
        + speeds.provenance(),
    )


def _draw_chip(axes: Axes, corner: Point, loads: list[int]) -> None:
    columns = math.ceil(math.sqrt(len(loads) * CHIP_WIDTH / CHIP_HEIGHT))
    pitch = min(CHIP_WIDTH / columns, CHIP_HEIGHT / ceil_div(len(loads), columns))
    side = 0.9 * pitch
    for sm, load in enumerate(loads):
        x, y = corner[0] + sm % columns * pitch, corner[1] + sm // columns * pitch
        box(axes, (x, y), (side, side), style.PALE_GREEN if load else "white", style.MUTED, lw=0.6)
        if load:
            label(axes, (x + side / 2, y + side / 2), str(load), size=7.5)


PICTURES = {
    "prompt_time": prompt_time,
    "thread_per_output": thread_per_output,
    "blocks_on_sms": blocks_on_sms,
}
