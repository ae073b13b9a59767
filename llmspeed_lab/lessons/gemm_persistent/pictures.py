"""Lesson 17: the pipeline in time, the order of the tiles, and the layers of a real model."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Unit
from llmspeed_lab.core.registry import stage
from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.emulator.events import Event
from llmspeed_lab.families.gemm import LLAMA_LAYERS, PERSISTENT_STEPS, THIN_STEPS, GemmCase
from llmspeed_lab.lessons.drawing.gemm_traces import Cell
from llmspeed_lab.lessons.drawing.hopper_traces import (
    BLOCK_K,
    EMULATED_MULTIPROCESSORS,
    WARPGROUP_WARPS,
    first_block,
)
from llmspeed_lab.lessons.drawing.paired_bars import draw_beside_cublas
from llmspeed_lab.lessons.drawing.probing import probes_beside
from llmspeed_lab.lessons.drawing.replay import TENSOR_CORES, Model, Timed, replay
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.lessons.drawing.steps import Gain, gain_pictures
from llmspeed_lab.lessons.drawing.timeline import Span, bar, covering, legend_below, time_axes
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

BLOCK_M, BLOCK_N, STEPS, TILES = 128, 256, 6, 2  # what one multiprocessor does in the timeline
CONSUMERS = 2
BOXES, BOX_BYTES = 4, 2048  # in which a warp's results leave
MODEL = Model()

SIZE, PAIR_TILE, PAIRS = 8192, 256, 66  # the order is of pairs of blocks, on 132 multiprocessors
SIDE = SIZE // PAIR_TILE
WAVES = ceil_div(SIDE**2, PAIRS)
LAUNCHED_PAIRS = ceil_div(SIDE**2, WAVES)  # as fewest_workers in gemm/tile_scheduler.cuh
PANEL_BYTES = PAIR_TILE * SIZE * 2

BAR_WIDTH = 0.36


def pipeline_in_time() -> Panel:
    stages = Control("pipeline stages", [2, 3, 4], default=4)
    return Panel("The pipeline in time", _draw_pipelines, {"stages": stages}, height=6.9)


def timeline_of_wgmma(stages: int) -> list[Timed]:
    """One block, which is one tile. The log lacks ordinary stores, so they are added as TMA's."""
    shape = (BLOCK_M, BLOCK_N, STEPS * BLOCK_K)
    events = list(first_block("gemm/wgmma", shape, block_m=BLOCK_M, block_n=BLOCK_N, stages=stages))
    for warp in range(CONSUMERS * WARPGROUP_WARPS):
        events += [Event("store", 0, warp, -1, turn, BOX_BYTES) for turn in range(BOXES)]
        events.append(Event("store wait", 0, warp, -1, BOXES - 1, 0))
    return replay(events, MODEL)


def timeline_of_persistent(stages: int) -> list[Timed]:
    """One block, in a matmul with just enough tiles for it to get TILES of them."""
    shape = (((TILES - 1) * EMULATED_MULTIPROCESSORS + 1) * BLOCK_M, BLOCK_N, STEPS * BLOCK_K)
    alone = dict(multicast=1, split_k=1, swap=0, persistent=1, tma_store=1, overlap=0)
    events = first_block(
        "gemm/persistent", shape, block_m=BLOCK_M, block_n=BLOCK_N, stages=stages, **alone
    )
    return replay(events, MODEL)


def length_of(timeline: Sequence[Timed]) -> float:
    return max(max(timed.held[1], timed.work[1]) for timed in timeline)


def _draw_pipelines(figure: Figure, stages: int) -> None:
    short_lived, persistent = timeline_of_wgmma(stages), timeline_of_persistent(stages)
    blocks = {
        "gemm/wgmma: a block for each tile": ("thread 0", [short_lived] * TILES),
        "gemm/persistent: one block for both": ("producer", [persistent]),
    }
    longest = max(sum(map(length_of, timelines)) for _, timelines in blocks.values())
    work = TILES * BLOCK_M * BLOCK_N * STEPS * BLOCK_K
    busy = work / TENSOR_CORES / MODEL.multiply_adds_per_cycle
    plots = figure.subplots(2, sharex=True)
    for axes, (title, (loader, timelines)) in zip(plots, blocks.items(), strict=True):
        slots = [f"buffer {slot}" for slot in range(stages)]
        consumers = [f"warpgroup {group}" for group in range(CONSUMERS)]
        time_axes(axes, [loader, *slots, *consumers, "stores", "tensor cores"], longest * 1.003)
        end = 0.0
        for number, timeline in enumerate(timelines):
            _draw_block(axes, timeline, stages, start=end, first_step=number * STEPS)
            end += length_of(timeline)
            axes.axvline(end, color=style.INK, lw=0.8, ls=":")
        axes.set_title(f"{title}. The tensor cores work {busy / end:.0%} of the time.")
    plots[0].set_xlabel("")

    meanings = {
        style.BLUE: "starts copies",
        style.PALE_BLUE: "in flight",
        style.FAINT: "landed",
        style.PALE_GREEN: "multiplies",
        style.ORANGE: "epilogue",
        style.PALE_RED: "idle",
    }
    legend_below(plots[1], {text: (color, color) for color, text in meanings.items()})
    style.headline(
        figure, f"One SM computes two tiles of {BLOCK_M}×{BLOCK_N}, with {stages} pipeline stages"
    )
    style.footnote(
        figure,
        "A model, not a measurement. Who waits for whom is logged on the emulator. Durations are "
        f"assumed: {busy / TILES / STEPS:,.0f} cycles to multiply an iteration, "
        f"{MODEL.copy_latency:.0f} for a load to begin arriving, and "
        f"{MODEL.copied_bytes_per_cycle:.0f} bytes a cycle each way. Ordinary stores are timed "
        f"like TMA's. A tile has {STEPS} iterations. Dotted: a block ends.",
    )


def _draw_block(
    axes: Axes, timeline: Sequence[Timed], stages: int, start: float, first_step: int
) -> None:
    def draw(row: int, span: Span, fill: str, edge: str = "none", step: int | None = None) -> None:
        text = "" if step is None else str(first_step + step)
        bar(axes, row, (start + span[0], start + span[1]), text, fill, edge)

    first_consumer = 1 + stages
    stores, cores = first_consumer + CONSUMERS, first_consumer + CONSUMERS + 1
    draw(cores, (0, length_of(timeline)), style.PALE_RED)
    axes.axhline(cores - 0.5, color=style.MUTED, lw=0.6)

    copies = _grouped(timeline, "load", lambda event: (event.barrier, event.turn))
    products = _grouped(timeline, "multiply", lambda event: event.turn)
    for step, (loads, multiplies) in enumerate(zip(copies, products, strict=True)):
        flight, use = (covering(each.work for each in group) for group in (loads, multiplies))
        draw(0, covering(each.held for each in loads), style.BLUE)
        draw(1 + step % stages, (flight[1], use[1]), style.FAINT)
        draw(1 + step % stages, flight, style.PALE_BLUE, style.BLUE, step)
        for group, own in enumerate(_grouped(multiplies, "multiply", _warpgroup_of)):
            span = covering(each.work for each in own)
            draw(first_consumer + group, span, style.PALE_GREEN, style.GREEN, step)
            draw(cores, span, style.GREEN)

    for own in _grouped(timeline, "store", lambda e: (_warpgroup_of(e), e.turn // BOXES)):
        row = first_consumer + _warpgroup_of(own[0].event)
        draw(row, covering(each.held for each in own), style.ORANGE)
        draw(stores, covering(each.work for each in own), style.ORANGE)


def _grouped(
    timeline: Sequence[Timed], kind: str, key: Callable[[Event], Hashable]
) -> list[list[Timed]]:
    """In the order in which the groups begin."""
    groups = defaultdict(list)
    for timed in timeline:
        if timed.event.kind == kind:
            groups[key(timed.event)].append(timed)
    return list(groups.values())


def _warpgroup_of(event: Event) -> int:
    return event.warp // WARPGROUP_WARPS


def tile_order() -> Panel:
    controls = {
        "band": Control("band", [2, 4, 8, 16], default=8, slider=True),
        "wave": Control("wave", range(WAVES), default=1, slider=True),
        "pairs": Control("pairs", [PAIRS, LAUNCHED_PAIRS]),
    }
    return Panel("Which tiles are computed together", _draw_orders, controls, height=5.5)


@functools.cache
def tiles_in_order(band: int) -> list[Cell]:
    corners = torch.full((SIDE**2, 2), -1, dtype=torch.int32)
    probes_beside(__file__).order_tiles(band, SIDE, SIDE, corners)
    return [(row, col) for row, col in corners.tolist()]


def tiles_of_wave(band: int, wave: int, pairs: int) -> list[Cell]:
    return tiles_in_order(band)[wave * pairs : (wave + 1) * pairs]


def _draw_orders(figure: Figure, band: int, wave: int, pairs: int) -> str:
    axes = canvas(figure, 2 * SIDE + 11, SIDE + 7.4)
    plain = _draw_wave(axes, 3.4, 1, wave, pairs)
    banded = _draw_wave(axes, SIDE + 10.8, band, wave, pairs)
    style.headline(
        figure,
        f"Wave {wave} needs {format_bytes(plain * PANEL_BYTES)} of a and b row by row, and "
        f"{format_bytes(banded * PANEL_BYTES)} in bands of {band}",
    )
    style.footnote(
        figure,
        f"The output at size {SIZE}, in tiles of {PAIR_TILE}×{PAIR_TILE}: one for each pair of "
        f"blocks, and {pairs} at a time on a GPU of {2 * PAIRS} SMs. The order is "
        "the kernel's own, run on the emulator. Green: this wave, with a line from each tile to "
        "the next. Grey: done.",
    )
    return f"{plain} panels row by row, and {banded} in bands of {band}"


def _draw_wave(axes: Axes, left: float, band: int, wave: int, pairs: int) -> int:
    """Returns how many panels of a and b the wave needs."""
    top, tiles = 7.2, tiles_of_wave(band, wave, pairs)
    rows, cols = ({tile[side] for tile in tiles} for side in (0, 1))
    done = torch.zeros(SIDE, SIDE)
    for row, col in tiles_in_order(band)[: wave * pairs]:
        done[row, col] = 1
    extent = (left, left + SIDE, top + SIDE, top)
    axes.imshow(done.numpy(), "Greys", vmin=0, vmax=5.5, extent=extent, interpolation="nearest")
    for row, col in tiles:
        box(axes, (left + col, top + row), (1, 1), style.PALE_GREEN)
    path = [(left + col + 0.5, top + row + 0.5) for row, col in tiles]
    axes.plot(*zip(*path, strict=True), ".-", color=style.GREEN, lw=0.6, ms=4)
    for row in rows:
        box(axes, (left - 2.2, top + row), (1.6, 1), style.BLUE)
    for col in cols:
        box(axes, (left + col, top - 2.2), (1, 1.6), style.ORANGE)
    grid(axes, (left, top), SIDE, SIDE)
    grid(axes, (left - 2.2, top), SIDE, 1, (1.6, 1))
    grid(axes, (left, top - 2.2), 1, SIDE, (1, 1.6))
    label(axes, (left - 3, top + SIDE / 2), "a")
    label(axes, (left + SIDE / 2, top - 3.2), "b")
    title = f"band={band}: {len(rows)} row panels of a, {len(cols)} column panels of b"
    label(axes, (left + SIDE / 2, 1.2), title, size=10.5)
    return len(rows) + len(cols)


def llama_layers() -> Panel:
    tokens = Control("tokens", sorted({case.m for case in LLAMA_LAYERS}))
    return Panel("The matmuls of a Llama layer", _draw_layers, {"tokens": tokens}, height=4.1)


def _draw_layers(figure: Figure, tokens: int) -> None:
    persistent = stage("gemm/persistent")
    cases, contender = [c for c in LLAMA_LAYERS if c.m == tokens], Contender.of(persistent)
    speeds = speeds_for(cases[0], contender)
    axes = figure.subplots()
    ticks: dict[Case, str] = {
        case: _describe(case, persistent.tuning_rule(case.problem, speeds.gpu)) for case in cases
    }
    draw_beside_cublas(axes, speeds, contender, ticks, _both_rates, BAR_WIDTH)
    axes.set(ylabel="TFLOP/s", xlim=(-0.5, len(cases) - 0.5))
    axes.margins(y=0.22)
    style.headline(figure, f"The four matmuls of a Llama 3.1 8B layer, for {tokens:,} tokens")
    style.footnote(
        figure,
        "bf16, with the tunables that the tile rule picks. TB/s counts each operand and the result "
        f"once. {speeds.provenance([contender])}",
    )


def _both_rates(case: Case, tflops: float) -> str:
    return f"{rounded(tflops)}\n{tflops * case.least_bytes / case.flops:.2f} TB/s"


def _describe(case: GemmCase, tuning: Tuning) -> str:
    tile = f"tiles of {tuning['block_m']}×{tuning['block_n']}"
    choices = f"swap={tuning['swap']}, split_k={tuning['split_k']}"
    return f"n={case.n}, k={case.k}\n{tile}\n{choices}"


GAINS = {
    "specialisation": Gain("Warp specialisation", ("barriers",)),
    "wide_block_tile": Gain("The wide block tile", ("sectors loaded",)),
    "persistence": Gain("Persistent blocks"),
    "tma_store": Gain("An epilogue by TMA", ("global store requests",)),
    "overlap": Gain("An overlapped epilogue"),
    "early_launch": Gain("A dependent launch"),
    "tile_scheduler": Gain("The rasterization order"),
    "multicast": Gain("Multicast", ("sectors loaded",)),
    "edge_tile": Gain("Moving the last tile back"),
    "thin": Gain("Swapping and split-K", unit=Unit.TB_PER_S),
}
COUNTED = GemmCase(256, 256, 256)

PICTURES = {
    **gain_pictures(PERSISTENT_STEPS, GAINS, COUNTED),
    **gain_pictures(THIN_STEPS, GAINS, COUNTED),
    "pipeline_in_time": pipeline_in_time,
    "tile_order": tile_order,
    "llama_layers": llama_layers,
}
