"""Lesson 16: a box on its way by TMA, an mbarrier's phases, a descriptor, and waits gone wrong."""

import functools
import itertools
import re
import textwrap
from dataclasses import dataclass, replace

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from llmspeed_lab.core.registry import cuda_stage, stage
from llmspeed_lab.core.stage import Edit
from llmspeed_lab.emulator.tracing import log_events
from llmspeed_lab.errors import KernelError
from llmspeed_lab.jit.sources import read_source
from llmspeed_lab.jit.variant import Origin
from llmspeed_lab.lessons.drawing.banks import CHUNK_ELEMENTS, CHUNKS_PER_ROW
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, Cell
from llmspeed_lab.lessons.drawing.hopper_traces import (
    BLOCK_K,
    WARPGROUP_WARPS,
    first_block,
)
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, grid, label
from llmspeed_lab.own.files import save_source
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

MATRIX_ROWS, MATRIX_CHUNKS, BOX_ROWS = 20, 12, 16  # BOX_ROWS is as in the probe
CHUNK_CELL = (2.2, 1)  # its width and height in a picture

TILE, SLOTS, LAPS = 128, 3, 2  # of the run whose barriers are shown
TUNING = {"block_m": TILE, "block_n": TILE, "stages": SLOTS}
SHAPE = (TILE, TILE, LAPS * SLOTS * BLOCK_K)

WARPGROUP_ROWS, GROUP_ROWS = 64, 8

# Edits of the stage's source.
MISTAKES = {
    "always wait for phase 0": ("STAGES], step / STAGES);", "STAGES], 0);"),
    "announce too many bytes": ("sizeof(Slot));", "sizeof(Shared::ring));"),
    "do not wait for the tiles": (
        "ptx::mbarrier_wait(shared.arrived[step % STAGES], step / STAGES);",
        "",
    ),
    "refill the buffer too soon": (
        "__syncthreads();  // every warpgroup has finished with the slot",
        "",
    ),
}


def tma_box() -> Panel:
    controls = {
        "row": Control("row", [0, 3, 8], default=8, slider=True),
        "col": Control("col", [0, 16, 48, 64], default=48, slider=True),
    }
    return Panel("One box, copied by TMA", _draw_box, controls, height=5.0)


@functools.cache
def landed_box(row: int, col: int) -> tuple[dict[Cell, Cell | None], int]:
    """For each chunk of shared memory, the matrix's chunk or None for zeros; and the bytes told."""
    numbers = torch.arange(1, MATRIX_ROWS * MATRIX_CHUNKS + 1).view(MATRIX_ROWS, MATRIX_CHUNKS)
    matrix = numbers.repeat_interleave(CHUNK_ELEMENTS, dim=1).half()
    shared = torch.full((BOX_ROWS, CHUNKS_PER_ROW, CHUNK_ELEMENTS), torch.nan).half()
    events = log_events(probes_beside(__file__).load_box, matrix, *matrix.shape, row, col, shared)
    landed = {
        (line, place): divmod(number - 1, MATRIX_CHUNKS) if number else None
        for line, chunks in enumerate(shared[:, :, 0].int().tolist())
        for place, number in enumerate(chunks)
    }
    return landed, sum(event.amount for event in events if event.kind == "load")


def _draw_box(figure: Figure, row: int, col: int) -> None:
    landed, told = landed_box(row, col)
    first_chunk, (width, height) = col // CHUNK_ELEMENTS, CHUNK_CELL
    matrix, shared = (2, 2.4), (40, 2.4)
    axes = canvas(figure, 57.8, 26.6)

    corner = _corner_of(matrix, (row, first_chunk))
    size = (CHUNKS_PER_ROW * width, BOX_ROWS * height)
    box(axes, corner, size, style.FAINT)
    for place, chunk in landed.items():
        if chunk is None:
            box(axes, _corner_of(shared, place), CHUNK_CELL, style.FAINT)
            _name_chunk(axes, _corner_of(shared, place), "0", style.MUTED)
            continue
        fill, ink = (
            (style.BLUE, "white") if chunk[1] == first_chunk else (style.PALE_BLUE, style.INK)
        )
        box(axes, _corner_of(matrix, chunk), CHUNK_CELL, fill)
        box(axes, _corner_of(shared, place), CHUNK_CELL, fill)
        _name_chunk(axes, _corner_of(shared, place), f"{chunk[0]}·{chunk[1]}", ink)
    grid(axes, matrix, MATRIX_ROWS, MATRIX_CHUNKS, CHUNK_CELL)
    grid(axes, shared, BOX_ROWS, CHUNKS_PER_ROW, CHUNK_CELL)
    box(axes, corner, size, edge=style.INK, lw=1.8, zorder=3)
    for number in range(MATRIX_CHUNKS):
        _name_chunk(axes, _corner_of(matrix, (-1, number)), str(number), style.MUTED)
    for number in range(MATRIX_ROWS):
        _name_chunk(axes, _corner_of(matrix, (number, -1)), str(number), style.MUTED)
    arrow(axes, (corner[0] + size[0], corner[1] + 0.5), (shared[0] - 0.2, shared[1] + 0.5))
    sizes = f"{MATRIX_ROWS}×{MATRIX_CHUNKS * CHUNK_ELEMENTS}"
    label(axes, (matrix[0], 0.5), f"Global memory: a {sizes} matrix, and the box", ha="left")
    label(axes, (shared[0], 0.5), "Shared memory", ha="left")

    copied = 2 * CHUNK_ELEMENTS * sum(chunk is not None for chunk in landed.values())
    style.headline(
        figure,
        f"The box at ({row}, {col}): {copied:,} bytes are read, and {told:,} are written",
    )
    style.footnote(
        figure,
        "One tma_load on the emulator. A cell is a chunk of 16 bytes, named by its row and its "
        "number in that row of the matrix. Dark: the box's first column of chunks. Grey: zeros.",
    )


def _corner_of(origin: Point, cell: Cell) -> Point:
    return origin[0] + cell[1] * CHUNK_CELL[0], origin[1] + cell[0] * CHUNK_CELL[1]


def _name_chunk(axes: Axes, corner: Point, text: str, ink: str) -> None:
    middle = corner[0] + CHUNK_CELL[0] / 2, corner[1] + CHUNK_CELL[1] / 2 + 0.05
    label(axes, middle, text, size=6.8, color=ink)


@dataclass(frozen=True)
class BarrierState:
    cause: str
    phase: int
    missing_arrivals: int
    missing_bytes: int


def barrier_phases() -> Panel:
    slot = Control("buffer", range(SLOTS), slider=True)
    return Panel("The phases of an mbarrier", _draw_phases, {"slot": slot}, height=2.8)


def barrier_states(slot: int) -> list[BarrierState]:
    """A slot's barrier in a run of gemm/wgmma, after each thing that happens to it."""
    events = first_block("gemm/wgmma", SHAPE, **TUNING)
    barrier = list(dict.fromkeys(e.barrier for e in events if e.kind == "load"))[slot]
    states = [BarrierState("init", 0, 1, 0)]
    for phase in range(LAPS):
        own = [e for e in events if (e.barrier, e.turn) == (barrier, phase)]
        boxes = [event.amount for event in own if event.kind == "load"]
        missing = sum(boxes)  # the phase ended, so this is what was announced
        states.append(BarrierState(f"arrive, for\nstep {slot + phase * SLOTS}", phase, 0, missing))
        for size in boxes:
            missing -= size
            ends = int(missing == 0)
            states.append(BarrierState(f"{size // 1024} KB\nlanded", phase + ends, ends, missing))
        warps = sum(event.kind == "wait" for event in own)
        states.append(replace(states[-1], cause=f"{warps} warps\npass wait({phase})"))
    return states


def _draw_phases(figure: Figure, slot: int) -> None:
    states = barrier_states(slot)
    most, base = max(state.missing_bytes for state in states), 8.2
    axes = canvas(figure, 7.3 + 3.6 * len(states), 10.8)
    for y, name in ((0.9, "phase"), (2.9, "arrivals missing"), (base - 0.6, "bytes missing")):
        label(axes, (6.4, y), name, ha="right")
    label(axes, (6.4, 9.7), "just after", ha="right")

    left = 7.0
    for phase, run in itertools.groupby(states, lambda state: state.phase):
        members = list(run)
        tint = style.PALE_ORANGE if phase % 2 else style.PALE_GREEN
        box(axes, (left, 0.1), (3.6 * len(members), 1.6), tint, "white")
        parity = "odd" if phase % 2 else "even"
        label(axes, (left + 1.8 * len(members), 0.9), f"{phase}, {parity}")
        axes.plot([left, left], [0.1, base], color=style.MUTED, lw=0.6, ls=":")
        for state in members:
            middle, height = left + 1.8, 3.3 * state.missing_bytes / most
            label(axes, (middle, 2.9), str(state.missing_arrivals))
            box(axes, (middle - 1, base - height), (2, height), style.BLUE)
            amount = f"{state.missing_bytes // 1024} KB" if height else "0"
            label(axes, (middle, base - height - 0.6), amount, size=9)
            label(axes, (middle, 9.7), state.cause, size=8)
            left += 3.6
    axes.plot([7, left], [base, base], color=style.MUTED, lw=0.8)
    style.headline(figure, f"The mbarrier of buffer {slot}: a phase ends when nothing is missing")
    style.footnote(
        figure,
        f"From the events of gemm/wgmma on the emulator, with {SLOTS} buffers of {TILE}×{TILE}×"
        f"{BLOCK_K}. A tile of a is one box, and a tile of a row-major b is two.",
    )


def wgmma_descriptor() -> Panel:
    controls = {
        "warpgroup": Control("warpgroup", [0, 1]),
        "k": Control("k", range(0, BLOCK_K, 16), default=16, slider=True),
    }
    return Panel("What a descriptor points at", _draw_descriptor, controls, height=4.3)


@functools.cache
def operand_reads(row: int, k: int) -> tuple[int, dict[Cell, int]]:
    """The descriptor of a's tile from (row, k), and the warp that each chunk is then read for."""
    descriptor, places = torch.zeros(1, dtype=torch.int64), torch.zeros(WARPGROUP_WARPS, LANES * 8)
    probes_beside(__file__).read_operand(row, k, descriptor, places)
    return int(descriptor), {
        divmod(place, CHUNKS_PER_ROW): warp
        for warp, held in enumerate(places.int().tolist())
        for place in held
    }


def _draw_descriptor(figure: Figure, warpgroup: int, k: int) -> None:
    descriptor, reads = operand_reads(warpgroup * WARPGROUP_ROWS, k)
    start, to_panel, to_group = (16 * (descriptor >> bit & 0x3FFF) for bit in (0, 16, 32))
    swizzle = 256 >> (descriptor >> 62)
    fields = (
        ("bits 0–13: start", f"byte {start:,}"),
        ("bits 16–29: to the next panel", f"{to_panel:,} bytes"),
        ("bits 32–45: to the next 8 rows", f"{to_group:,} bytes"),
        ("bits 62–63: swizzle", f"{swizzle} bytes"),
    )
    axes = canvas(figure, 80, 29.4)
    for number, (name, value) in enumerate(fields):
        left = 0.2 + 20 * number
        box(axes, (left, 0.2), (19, 4.6), style.FAINT if number else style.PALE_BLUE)
        label(axes, (left + 9.5, 1.5), name, size=8.5, color=style.MUTED)
        label(axes, (left + 9.5, 3.4), value, weight="bold")

    def corner_of(line: int) -> Point:
        half, group = divmod(line // GROUP_ROWS, WARPGROUP_ROWS // GROUP_ROWS)
        return 0.7 + 10 * group, 8.6 + 12 * half + line % GROUP_ROWS

    for (line, place), warp in reads.items():
        x, y = corner_of(line)
        box(axes, (x + place, y), (1, 1), style.COLORS[warp])
    for line in range(0, TILE, GROUP_ROWS):
        x, y = corner_of(line)
        grid(axes, (x, y), GROUP_ROWS, CHUNKS_PER_ROW)
        label(axes, (x + 4, y - 1), f"rows {line}–{line + 7}", size=8, color=style.MUTED)
    keys = [Patch(color=color, label=f"for warp {w}") for w, color in enumerate(style.COLORS)]
    axes.legend(handles=keys, ncols=len(keys), loc="upper center", bbox_to_anchor=(0.5, 0))
    style.headline(
        figure, f"The descriptor {descriptor:#018x}, and the 64×16 of a that one wgmma reads by it"
    )
    style.footnote(
        figure,
        "A 128×64 tile of a as it lies in shared memory, in squares of 1,024 bytes. A cell is a "
        "chunk of 16 bytes. On the emulator, numbered chunks were multiplied by the identity.",
    )


def wrong_waits() -> Panel:
    mistake = Control("mistake", list(MISTAKES))
    return Panel("A mistake in gemm/wgmma", _draw_mistake, {"mistake": mistake}, height=2.5)


@functools.cache
def report_of(mistake: str) -> str:
    """What the emulator says of the stage with this mistake in it, which could hang a GPU."""
    original = cuda_stage("gemm/wgmma")
    text = read_source(original.source).replace(*MISTAKES[mistake])
    source = save_source(text, original.source.parent)
    # compile_kernel would also build it for a GPU, where it is never to run.
    edited = replace(original, edit=Edit(original, source, Origin(readers=True, checked=True)))
    m, n, k = SHAPE
    try:
        edited(torch.zeros(m, k).half(), torch.zeros(k, n).half(), **TUNING)
    except KernelError as error:
        return str(error)
    return "nothing wrong"


def _draw_mistake(figure: Figure, mistake: str) -> str:
    old, new = MISTAKES[mistake]
    source = read_source(stage("gemm/wgmma").source).splitlines()
    before = next(line.strip() for line in source if old in line)
    report = report_of(mistake)
    wrapped = "\n".join(textwrap.fill(line, 110) for line in report.splitlines())

    axes = figure.subplots()
    axes.set_axis_off()
    for top, text, fill in (
        (0.97, f"was: {before}", style.FAINT),
        (0.83, f"now: {before.replace(old, new) or '(gone)'}", style.PALE_RED),
        (0.64, wrapped, "white"),
    ):
        frame = {"facecolor": fill, "edgecolor": "none", "pad": 3}
        axes.text(
            0.005, top, text, family="monospace", size=9, va="top", linespacing=1.4, bbox=frame
        )
    style.headline(figure, f"If we {mistake}, the emulator reports:")
    style.footnote(
        figure, f"One line of gemm/wgmma changed. {SLOTS} pipeline stages, {LAPS * SLOTS} steps."
    )
    return re.split("[:,]", re.sub(r" at \S+:\d+", "", report))[0]


PICTURES = {
    "tma_box": tma_box,
    "barrier_phases": barrier_phases,
    "wgmma_descriptor": wgmma_descriptor,
    "wrong_waits": wrong_waits,
}
