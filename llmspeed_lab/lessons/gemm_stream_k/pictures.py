"""Pictures for gemm/stream_k: the time that whole tiles waste, and who takes which steps."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.families.gemm import STREAM_K_STEPS, GemmCase, Schedule
from llmspeed_lab.lessons.drawing.shapes import arrow, box, label
from llmspeed_lab.lessons.drawing.steps import Gain, gain_pictures
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

SMS, TILE_M, TILE_N = 132, 128, 256
WORKERS, STEPS = 4, 8


class Segment(NamedTuple):
    tile: int
    first_step: int
    end_step: int


def idle_sms() -> Panel:
    width = Control("N", (1536, 4096, 14336), 4096)
    return Panel("The share of the SMs' time that is used", _draw_use, {"n": width}, height=3.5)


def stream_k_shares() -> Panel:
    tiles = Control("tiles", (2, 3, 5, 6, 9, 11), 5)
    return Panel("Whole tiles, and Stream-K", _draw_shares, {"tiles": tiles}, height=4.6)


def used_share(m: int, n: int) -> float:
    """Of the time of all the SMs, with whole tiles."""
    waves = ceil_div(ceil_div(m, TILE_M) * ceil_div(n, TILE_N), SMS)
    return m * n / (waves * SMS * TILE_M * TILE_N)


def _draw_use(figure: Figure, n: int) -> None:
    axes, tokens = figure.subplots(), range(8, 4097, 8)
    used = {m: 100 * used_share(m, n) for m in tokens}
    filled = [100 * m / (ceil_div(m, TILE_M) * TILE_M) for m in tokens]
    axes.plot(tokens, list(used.values()), color=style.BLUE, lw=2, label="whole tiles")
    axes.plot(tokens, filled, color=style.ORANGE, lw=1.2, label="if the SMs shared\nthem equally")
    axes.set(xlabel="tokens, M", ylabel="% of the SMs' time", ylim=(0, 103), xlim=(0, 4096))
    axes.yaxis.grid(True)
    figure.legend(loc="outside right center")
    worst = max(tokens[1:], key=lambda m: used[m - 8] - used[m])
    style.headline(
        figure,
        f"From {worst - 8:,} tokens to {worst:,}, the useful share falls from "
        f"{used[worst - 8]:.0f}% to {used[worst]:.0f}%",
    )
    style.footnote(
        figure,
        f"Arithmetic, not a measurement: tiles of {TILE_M}×{TILE_N} on {SMS} SMs, with N = {n:,}. "
        "The small teeth of the orange line are the empty rows of the last tiles.",
    )


def segments_of(schedule: Schedule, worker: int) -> Iterator[Segment]:
    """In the order of `Segments` in cuda/gemm/stream_k_scheduler.cuh."""
    steps = schedule.steps
    for tile in range(worker, schedule.whole_tiles, schedule.workers):
        yield Segment(tile, 0, steps)
    start, end = (
        schedule.streamed_steps * min(each, schedule.shares) // schedule.shares
        for each in (worker, worker + 1)
    )
    while end > start:
        tile = (end - 1) // steps
        first = max(start, tile * steps)
        yield Segment(schedule.whole_tiles + tile, first - tile * steps, end - tile * steps)
        end = first


def _draw_shares(figure: Figure, tiles: int) -> None:
    waves = ceil_div(tiles, WORKERS)
    whole = {"Whole tiles": tiles, "Stream-K": max(waves - 2, 0) * WORKERS}
    times = []
    for axes, (title, count) in zip(figure.subplots(2, sharex=True), whole.items(), strict=True):
        times.append(_draw_workers(axes, Schedule(WORKERS, tiles, STEPS, count, WORKERS, 1)))
        axes.set(title=title, xlim=(0, waves * STEPS + 0.1), ylim=(WORKERS - 0.5, -0.5))
        axes.set_yticks(range(WORKERS), [f"SM {worker}" for worker in range(WORKERS)])
    axes.set(xlabel="time, in steps of the main loop", xticks=range(0, waves * STEPS + 1, 2))
    style.headline(
        figure,
        f"{tiles} tiles of {STEPS} steps on {WORKERS} SMs take {times[0]} steps' time, "
        f"or {times[1]} with Stream-K",
    )
    style.footnote(
        figure,
        "A hatched segment ends before its tile does. The arrow takes its accumulators to the SM "
        "that finishes the tile. The time for that fix-up is not drawn.",
    )


def _draw_workers(axes: Axes, schedule: Schedule) -> int:
    """Returns the steps of the busiest."""
    ends: dict[int, list[tuple[float, float]]] = {}
    for worker in range(schedule.workers):
        time = 0
        for tile, first, end in segments_of(schedule, worker):
            color, length = tile % len(style.COLORS), end - first
            hatch = "//" * (end < schedule.steps)
            fill, edge = style.TINTS[color], style.COLORS[color]
            box(axes, (time, worker - 0.36), (length, 0.72), fill, edge, hatch=hatch)
            text = f"tile {tile}" + f": {first} to {end - 1}" * (3 < length < schedule.steps)
            label(axes, (time + length / 2, worker), text, size=8.5, bbox=style.BACKING)
            time += length
            ends.setdefault(tile, []).append((time, worker))
    for *earlier, last in ends.values():
        for each in earlier:
            arrow(axes, each, last)
    return int(max(time for places in ends.values() for time, _ in places))


GAINS = {
    "width": Gain("Tiles that fit the tokens"),
    "cluster": Gain("Sharing the tokens in a cluster", ("sectors loaded",)),
}

PICTURES = {
    **gain_pictures(STREAM_K_STEPS, GAINS, GemmCase(136, 256, 128, linear=True)),
    "idle_sms": idle_sms,
    "stream_k_shares": stream_k_shares,
}
