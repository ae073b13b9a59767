"""Pictures for rows/add: the memories of one GPU, and which thread takes which element."""

import functools
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.gpus import GPUS
from llmspeed_lab.lessons.drawing.gemm_traces import LANES
from llmspeed_lab.lessons.drawing.shapes import arrow, box, canvas, grid, label
from llmspeed_lab.lessons.rows_add import NAME
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

# An H100 SXM, by NVIDIA's figures.
SMS, CORES_PER_SM, CYCLES_PER_S = 132, 128, 1.98e9
OPERAND_BYTES = 3 * 4  # of one FP32 multiply-add
SHARED_BYTES_PER_CYCLE = 128
SM_LEFTS, SM_WIDTH = (2, 18, 38), 14.5
CHIP_WIDTH, LEVEL_HEIGHT, FIGURES_LEFT = 54.5, 5.5, 58

THREADS = 256  # as in cuda/rows/02_add.cu
WARPS = THREADS // LANES
COUNTS = (1, 256, 600, 768)
BLOCK_PITCH = WARPS + 1


class Level(NamedTuple):
    top: float
    size: str
    bandwidth: str


def gpu_memories() -> Panel:
    return Panel("The memory hierarchy of a GPU", _draw_gpu, height=5.0)


def thread_indices() -> Panel:
    controls = {
        "count": Control("count", COUNTS, 600, slider=True),
        "block": Control("blockIdx.x", (0, 1, 2), 1, slider=True),
        "thread": Control("threadIdx.x", (0, 37, 100, 255), 37, slider=True),
    }
    return Panel("One thread for each element", _draw_indices, controls, height=4.6)


@functools.cache
def elements_by_thread(count: int) -> dict[tuple[int, int], int]:
    """The element that each (block, thread) really stores."""
    a, results = torch.zeros(count), []
    requests = log_requests(lambda: results.append(stage(NAME)(a, a, vectorized=0)))
    return {
        (request.block, LANES * request.warp + lane): element
        for request in requests
        for lane, element in enumerate(request.elements_of(results[0]))
        if element is not None
    }


def _levels() -> tuple[Level, Level, Level, Level]:
    experiments, sm_cycles = recorded().experiments, SMS * CYCLES_PER_S / 1e12
    in_l2 = experiments.get("add_in_l2_tb_per_s", {}).get(NAME)
    in_hbm, rated = experiments["ceilings"]["memory TB/s"], GPUS["H100"].bandwidth_gb / 1e3
    return (
        Level(
            14,
            "256 KB in each SM, divided among its threads",
            f"{sm_cycles * CORES_PER_SM * OPERAND_BYTES:.0f} TB/s, computed",
        ),
        Level(
            21,
            "256 KB in each SM, for its own blocks",
            f"{sm_cycles * SHARED_BYTES_PER_CYCLE:.0f} TB/s, computed",
        ),
        Level(
            31.5,
            "50 MB, for all the SMs",
            f"{rounded(in_l2, 2)} TB/s, measured" if in_l2 else "not recorded yet",
        ),
        Level(
            42.5,
            "80 GB, where tensors live",
            f"{rounded(in_hbm, 2)} TB/s, measured (rated at {rated})",
        ),
    )


def _draw_gpu(figure: Figure) -> None:
    axes = canvas(figure, 100, 49)
    registers, shared, l2, hbm = levels = _levels()
    box(axes, (0, 0), (CHIP_WIDTH, 39), "#F6F6F6", style.MUTED)
    label(axes, (1, 1.6), "On the chip (SRAM)", ha="left", color=style.MUTED)
    for left, number in zip(SM_LEFTS, (0, 1, SMS - 1), strict=True):
        _draw_sm(axes, left, number, registers.top, shared.top)
        arrow(axes, (left + SM_WIDTH / 2, 27.7), (left + SM_WIDTH / 2, l2.top), arrowstyle="<|-|>")
    label(axes, (35.3, 16), "…", size=16)
    _draw_part(axes, 2, l2.top, CHIP_WIDTH - 4, "L2 cache", style.PALE_ORANGE)
    arrow(axes, (27, l2.top + LEVEL_HEIGHT), (27, hbm.top), arrowstyle="<|-|>")
    _draw_part(axes, 0, hbm.top, CHIP_WIDTH, "Global memory (HBM)", style.PALE_RED)

    names = ("Registers", "Shared memory and L1", "L2", "Global memory")
    label(axes, (FIGURES_LEFT, 9), "Sizes, and bandwidths for the whole GPU", ha="left", size=10.5)
    for name, (top, size, bandwidth) in zip(names, levels, strict=True):
        label(axes, (FIGURES_LEFT, top + 1.5), f"{name}: {bandwidth}", ha="left", weight="bold")
        label(axes, (FIGURES_LEFT, top + 4), size, ha="left", color=style.MUTED)
    style.headline(figure, "An H100: each step away from the arithmetic has less bandwidth")
    style.footnote(
        figure,
        f"Sizes and the rated bandwidth are NVIDIA's. Computed from its figures: {SMS} SMs at "
        f"{CYCLES_PER_S / 1e9} GHz, in each of which a cycle brings three floats from registers to "
        f"every core, and {SHARED_BYTES_PER_CYCLE} bytes from shared memory. Measured on an "
        f"{recorded().machine.gpu}: this lesson's kernel on tensors that stay in L2, with the cost "
        "of its launch, and a large copy.",
    )


def _draw_sm(axes: Axes, left: float, number: int, registers: float, shared: float) -> None:
    box(axes, (left, 3.5), (SM_WIDTH, 24.2), "white", style.INK)
    label(axes, (left + SM_WIDTH / 2, 5.3), f"SM {number}", weight="bold")
    for top, text, fill in (
        (7, f"{CORES_PER_SM} CUDA cores\n4 tensor cores", "white"),
        (registers, "registers", style.PALE_GREEN),
        (shared, "shared memory\nand L1 cache", style.PALE_BLUE),
    ):
        _draw_part(axes, left + 0.6, top, SM_WIDTH - 1.2, text, fill, size=8.5)


def _draw_part(
    axes: Axes, left: float, top: float, width: float, text: str, fill: str, size: float = 10
) -> None:
    box(axes, (left, top), (width, LEVEL_HEIGHT), fill, style.MUTED)
    label(axes, (left + width / 2, top + LEVEL_HEIGHT / 2), text, size=size)


def _draw_indices(figure: Figure, count: int, block: int, thread: int) -> None:
    owners, blocks = elements_by_thread(count), ceil_div(count, THREADS)
    axes = canvas(figure, 66, 3 * BLOCK_PITCH + 0.5)

    def corner_of(block: int, thread: int) -> tuple[float, float]:
        return 7 + thread % LANES, 1.5 + block * BLOCK_PITCH + thread // LANES

    for owner in owners:
        if owner[1] % LANES == 0:
            busy = sum((owner[0], owner[1] + lane) in owners for lane in range(LANES))
            box(axes, corner_of(*owner), (busy, 1), style.PALE_BLUE)
    for each in range(blocks):
        left, top = corner_of(each, 0)
        grid(axes, (left, top), WARPS, LANES)
        label(axes, (left - 1, top + WARPS / 2), f"block {each}", ha="right")
        own = [element for (owner, _), element in owners.items() if owner == each]
        span = f"out[{min(own)}] to out[{max(own)}]"
        label(axes, (left + LANES + 1, top + 0.5), span, ha="left", size=8.5, color=style.MUTED)
    label(axes, (7 + LANES / 2, 0.5), "a row of 32 threads is one warp", color=style.MUTED)

    if block >= blocks:
        style.headline(figure, f"{count} elements do not need block {block}, so it is not launched")
    else:
        element, (x, y) = owners.get((block, thread)), corner_of(block, thread)
        box(axes, (x, y), (1, 1), style.RED if element is None else style.BLUE)
        index = block * THREADS + thread
        working = f"i = {block} * {THREADS} + {thread}\n  = {index}\n\n"
        working += f"i < {count} is {str(index < count).lower()}"
        label(
            axes, (43, corner_of(block, 0)[1] + 2), working, ha="left", va="top", family="monospace"
        )
        job = "is past the end, and does nothing" if element is None else f"writes out[{element}]"
        style.headline(figure, f"Thread {thread} of block {block} {job}")
    style.footnote(
        figure, "From a trace of the kernel. A cell is a thread: blue if it stored an element."
    )


PICTURES = {"gpu_memories": gpu_memories, "thread_indices": thread_indices}
