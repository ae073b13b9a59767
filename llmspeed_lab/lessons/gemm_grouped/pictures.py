"""Lesson 32: experts on a GPU's SMs, the tiles of both kinds of group, and a map in use."""

import itertools
import random
from collections import Counter
from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from llmspeed_lab.families.gemm import STEP_K
from llmspeed_lab.lessons.drawing.shapes import Point, box, canvas, label
from llmspeed_lab.lessons.drawing.timeline import bar, legend_below, time_axes
from llmspeed_lab.lessons.gemm_grouped.traces import (
    SIDE,
    SLOTS,
    TILE,
    Sizes,
    exposures_of,
    rewrites_of,
    steps_of_first_block,
    tasks_of,
)
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

ROW_SIZES, DEPTH_SIZES = (150, 0, 230, 100), (256, 0, 384, 128)
TINTS = (style.PALE_BLUE, style.FAINT, style.PALE_GREEN, style.PALE_ORANGE)  # of those groups
LABEL_LIFT = 11  # labels stand at the bottom of their box, where no other group's tile reaches

EXPERTS, CHOSEN, EXPERT_OUTPUTS = 128, 8, 1536  # Qwen3-30B-A3B's first product
MULTIPROCESSORS = 132
IDLE = -1

SMALL_GROUPS = (128, 256, 128, 128, 384, 128, 256, 128)


def starts_of(sizes: Sequence[int]) -> list[int]:
    return [*itertools.accumulate(sizes, initial=0)]


def expert_waves() -> Panel:
    tokens = Control("tokens", [16, 256, 1024, 4096, 16384], default=1024, slider=True)
    return Panel("The experts on 132 SMs", _draw_waves, {"tokens": tokens}, height=4.7)


def routed(tokens: int) -> list[int]:
    """Each expert's rows, from a made-up router whose favourite is four times as popular."""
    chance = random.Random(0)
    popularity = [4 ** chance.random() for _ in range(EXPERTS)]
    sizes: Counter[int] = Counter()
    for _ in range(tokens):
        chosen: set[int] = set()
        while missing := CHOSEN - len(chosen):
            chosen.update(chance.choices(range(EXPERTS), popularity, k=missing))
        sizes.update(chosen)
    return [sizes[expert] for expert in range(EXPERTS)]


def waves_of(sizes: Sequence[int], *, one_launch: bool) -> torch.Tensor:
    """[wave, SM]: the expert whose tile it has, or IDLE."""
    across = EXPERT_OUTPUTS // TILE
    tiles = [[expert] * ceil_div(size, TILE) * across for expert, size in enumerate(sizes)]
    launches = [[*itertools.chain(*tiles)]] if one_launch else tiles
    places = [launch + [IDLE] * (-len(launch) % MULTIPROCESSORS) for launch in launches]
    return torch.tensor([*itertools.chain(*places)]).view(-1, MULTIPROCESSORS)


def _draw_waves(figure: Figure, tokens: int) -> str:
    sizes = routed(tokens)
    looped, grouped = (waves_of(sizes, one_launch=choice) for choice in (False, True))
    plans = {"gemm/fp8, a launch for each expert": looped, "gemm/grouped, one launch": grouped}
    colors = ListedColormap([style.PALE_RED, style.BLUE, style.GREEN])
    plots = figure.subplots(2, sharex=True)
    for axes, (title, waves) in zip(plots, plans.items(), strict=True):
        busy = waves != IDLE
        turns = waves.unique(return_inverse=True)[1] % 2  # neighbours differ, past empty experts
        extent = (0, len(waves), 0, MULTIPROCESSORS)
        look = {"origin": "lower", "aspect": "auto", "interpolation": "nearest", "extent": extent}
        axes.imshow((busy * (1 + turns)).t().numpy(), colors, vmin=0, vmax=2, **look)
        axes.set(xlim=(0, len(looped)), yticks=[0, MULTIPROCESSORS], ylabel="SM")
        axes.set_title(f"{title}: {len(waves)} waves, with {busy.float().mean():.0%} of SMs busy")
    plots[1].set_xlabel("wave")
    style.headline(
        figure,
        f"{tokens:,} tokens give each of {EXPERTS} experts between {min(sizes):,} and "
        f"{max(sizes):,} rows",
    )
    style.footnote(
        figure,
        f"A count, not a timing. In a wave, each SM takes one tile of {TILE}×{TILE}, the size that "
        "fills the most SMs. Blue and green: the experts in turn. Pale: idle. The router is made "
        "up, and likes some experts up to four times as much as others.",
    )
    return f"{len(looped)} waves expert by expert, and {len(grouped)} in one launch"


def row_groups() -> Panel:
    tiles = range(len(tasks_of(ROW_SIZES, along_k=False)))
    tile = Control("tile", tiles, default=13, slider=True)
    return Panel("Groups of rows", _draw_row_groups, {"tile": tile}, height=5.7)


def _draw_row_groups(figure: Figure, tile: int) -> str:
    tasks = tasks_of(ROW_SIZES, along_k=False)
    task, owners = tasks[tile], [each.b_row // SIDE for each in tasks]
    kept = min(TILE, task.end_row - task.row)
    axes = canvas(figure, 960, 560)
    top, a, b, out = 36, 40, 240, 440
    _draw_stack(axes, (a, top), "a: the tokens", ROW_SIZES, named=True)
    _draw_stack(axes, (b, top), "b: the weights", [SIDE] * len(ROW_SIZES), named=True)
    _draw_stack(axes, (out, top), "out, in tiles", ROW_SIZES, named=False)
    for number, each in enumerate(tasks):
        size = TILE, min(TILE, each.end_row - each.row)
        _draw_tile(axes, (out + each.col, top + each.row), size, number, chosen=number == tile)

    _outline(axes, (b, top + task.b_row), (SIDE, TILE))
    for left, width in ((a, SIDE), (out + task.col, TILE)):
        _outline(axes, (left, top + task.row), (width, TILE))
        dropped = (left, top + task.row + kept), (width, TILE - kept)
        box(axes, *dropped, edge=style.RED, hatch="/////", lw=0, zorder=3)

    groups = range(len(ROW_SIZES) + 1)
    table = {
        "group": groups[:-1],
        "sizes": ROW_SIZES,
        "rows": starts_of(ROW_SIZES),
        "tiles": [sum(owner < group for owner in owners) for group in groups],
    }
    _draw_table(axes, (620, top + 20), table, owners[tile])
    facts = [
        f"Tile {tile} is number {tile - owners.index(owners[tile])} of group {owners[tile]}.",
        f"It loads a from row {task.a_row},",
        f"and b from row {task.b_row} = {owners[tile]} × {SIDE} + {task.col}.",
        f"Its group ends at row {task.end_row},",
        f"so it stores {kept} of its {TILE} rows.",
    ]
    label(axes, (620, top + 180), "\n".join(facts), ha="left", va="top", linespacing=1.9, size=10)
    style.headline(figure, "A tile starts where its group does, and may run on into the next")
    style.footnote(
        figure,
        f"Tiles of {TILE}×{TILE}, placed by the kernel's own work_for, run on the emulator. "
        "Outlined: what this tile loads and computes. Hatched: rows that are not its own.",
    )
    return f"tile {tile} is expert {owners[tile]}'s, and stores {kept} of its {TILE} rows"


def _draw_stack(axes: Axes, corner: Point, title: str, sizes: Sequence[int], named: bool) -> None:
    (left, top), starts = corner, starts_of(sizes)
    label(axes, (left + SIDE / 2, top - 20), title, size=10.5)
    for group, size in enumerate(sizes):
        box(axes, (left, top + starts[group]), (SIDE, size), TINTS[group], style.MUTED)
        if named and size:
            label(axes, (left + SIDE / 2, top + starts[group + 1] - LABEL_LIFT), f"expert {group}")
    for start in set(starts):
        label(axes, (left - 6, top + start), str(start), ha="right", size=8.5, color=style.MUTED)


def _draw_tile(axes: Axes, corner: Point, size: Point, number: int, chosen: bool) -> None:
    box(axes, corner, size, edge=style.MUTED, lw=0.6)
    place = corner[0] + size[0] / 2, corner[1] + size[1] - LABEL_LIFT
    label(axes, place, str(number), weight="bold" if chosen else "normal")


def _outline(axes: Axes, corner: Point, size: Point) -> None:
    box(axes, corner, size, edge=style.INK, lw=2, zorder=4)


def _draw_table(axes: Axes, corner: Point, rows: dict[str, Sequence[int]], marked: int) -> None:
    (left, top), width, height = corner, 52, 32
    first = left + 95
    column = first + (marked - 0.5) * width, top - height / 2
    box(axes, column, (width, len(rows) * height), TINTS[marked])
    for down, (name, values) in enumerate(rows.items()):
        label(axes, (left, top + down * height), name, ha="left", family="monospace")
        for right, value in enumerate(values):
            label(axes, (first + right * width, top + down * height), str(value))


def depth_groups() -> Panel:
    tiles = range(len(tasks_of(DEPTH_SIZES, along_k=True)))
    tile = Control("tile", tiles, default=9, slider=True)
    return Panel("Groups along k", _draw_depth_groups, {"tile": tile}, height=5.5)


def _draw_depth_groups(figure: Figure, tile: int) -> str:
    tasks, starts = tasks_of(DEPTH_SIZES, along_k=True), starts_of(DEPTH_SIZES)
    task = tasks[tile]
    axes = canvas(figure, 960, 520)
    left, out_top, pitch = 170, 380, (starts[-1] - SIDE) / (len(DEPTH_SIZES) - 1)
    operands = {"a\ndy, transposed": (30, task.a_row), "b\nx, transposed": (180, task.b_row)}
    for name, (top, row) in operands.items():
        label(axes, (left / 2 - 10, top + SIDE / 2), name, size=10.5)
        for group, size in enumerate(DEPTH_SIZES):
            box(axes, (left + starts[group], top), (size, SIDE), TINTS[group], style.MUTED)
        for step in range(task.first_step, task.first_step + task.steps):
            _outline(axes, (left + step * STEP_K, top + row), (STEP_K, TILE))
            label(axes, (left + (step + 0.5) * STEP_K, top + row + TILE / 2), f"step {step}")
    for start in set(starts):
        label(axes, (left + start, 16), str(start), size=8.5, color=style.MUTED)

    label(axes, (left / 2 - 10, out_top + SIDE / 2), "out\nthe gradients", size=10.5)
    for group, size in enumerate(DEPTH_SIZES):
        box(axes, (left + group * pitch, out_top), (SIDE, SIDE), TINTS[group])
        name = f"expert {group}: {size} tokens"
        label(axes, (left + group * pitch + SIDE / 2, out_top - 18), name)
    for number, each in enumerate(tasks):
        group, row = divmod(each.row, SIDE)
        corner = left + group * pitch + each.col, out_top + row
        _draw_tile(axes, corner, (TILE, TILE), number, chosen=number == tile)
        if number == tile:
            _outline(axes, corner, (TILE, TILE))

    style.headline(figure, "Every group has the same tiles, and its own stretch of k")
    style.footnote(
        figure,
        f"Tiles of {TILE}×{TILE}, placed by the kernel's own work_for, run on the emulator. "
        "Outlined: the boxes that this tile loads, and where its results go.",
    )
    return f"tile {tile} is expert {task.row // SIDE}'s, and takes {task.steps} of the steps"


def map_in_use() -> Panel:
    groups = Control("groups", [8, 4, 2])
    return Panel("A tensor map in use", _draw_maps, {"groups": groups}, height=5.4)


def merged(groups: int) -> Sizes:
    """The same columns as SMALL_GROUPS, in fewer groups."""
    return tuple(torch.tensor(SMALL_GROUPS).view(groups, -1).sum(1).tolist())


def _draw_maps(figure: Figure, groups: int) -> str:
    sizes = merged(groups)
    steps = steps_of_first_block(sizes)
    exposures, end = exposures_of(steps), max(step.flight[1] for step in steps)
    rewritten, fixed = figure.subplots(2, sharex=True)
    for axes in (rewritten, fixed):
        time_axes(axes, ["the map", *(f"buffer {slot}" for slot in range(SLOTS))], end * 1.003)
    rewritten.set_xlabel("")

    for group, span in enumerate(itertools.pairwise([*rewrites_of(steps), end])):
        bar(rewritten, 0, span, str(group), style.FAINT, style.MUTED)
        rewritten.axvline(span[0], color=style.INK, lw=0.8, ls=":", zorder=0)
    whole = f"all {sum(sizes):,} columns, written by the host before the launch"
    bar(fixed, 0, (steps[0].flight[0], end), whole, style.FAINT, style.MUTED)

    safe, exposed = (style.PALE_BLUE, style.BLUE), (style.ORANGE, "none")
    for turn, step in enumerate(steps):
        bar(rewritten, 1 + turn % SLOTS, step.flight, f"group {step.group}", *safe)
        bar(fixed, 1 + turn % SLOTS, step.flight, f"column {step.column}", *safe)
    for turn, span in exposures.items():
        bar(rewritten, 1 + turn % SLOTS, span, "", *exposed)

    verdict = f"a rewrite would catch {len(exposures)} of {len(steps)} steps in flight"
    rewritten.set_title(f"If the map described one group at a time: {verdict}")
    fixed.set_title("gemm/grouped: the same loads, and the map never changes")
    meanings = {"a step's loads are in flight": safe, "and the map is another group's": exposed}
    legend_below(fixed, meanings)
    style.headline(figure, f"One block takes a tile from each of {groups} groups along k")
    style.footnote(
        figure,
        "A model, not a measurement, and not a trace of DeepGEMM. The loads, their columns and "
        f"their waits are gemm/grouped's, on the emulator, with tiles of {TILE}×{TILE}. They are "
        "replayed as if one warp started them all, with assumed durations. The upper half adds a "
        "rewrite (dotted) before each group's first load.",
    )
    return verdict


PICTURES = {
    "expert_waves": expert_waves,
    "row_groups": row_groups,
    "depth_groups": depth_groups,
    "map_in_use": map_in_use,
}
