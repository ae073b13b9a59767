"""Lesson 24: two units that must work at once, the lazy shift, causal work, and who wins where."""

from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from llmspeed_lab.bench.speeds import Speeds, speeds_for
from llmspeed_lab.core import registry
from llmspeed_lab.core.registry import stage
from llmspeed_lab.core.views import SIZES
from llmspeed_lab.families.attention import (
    SDPA_LINES,
    SMALL_ATTENTION,
    USUAL_HEAD_DIMS,
    small_attention,
)
from llmspeed_lab.lessons.attention_flash_hopper.traces import (
    BLOCK_KV,
    BLOCK_Q,
    CONSUMERS,
    MAXIMA_CYCLES,
    MODEL,
    STEPS,
    WARP_ROWS,
    WORKERS,
    QueryTile,
    Step,
    dealt_by_scheduler,
    dealt_plainly,
    lazy_shifts,
    steps_in_time,
)
from llmspeed_lab.lessons.drawing.replay import TENSOR_CORES
from llmspeed_lab.lessons.drawing.shapes import box, label
from llmspeed_lab.lessons.drawing.timeline import Span, bar, covering, legend_below, time_axes
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

SLACK = 6  # as in lazy_softmax.cuh
LAZY_STEPS = 32
# In units of log 2: the scores' standard deviation, and how much they grow with each step.
KINDS_OF_SCORES = {"mild": (1.5, 0), "sharp": (6, 0), "rising": (1.5, 1), "soaring": (1.5, 10)}

Times = dict[str, dict[int, float]]  # in ms, by stage or peer and then by length


def two_units() -> Panel:
    return Panel("Matmuls against exponentials", _draw_units, height=3.2)


def cycles_of_step(head_dim: int) -> tuple[float, float]:
    """What an SM's tensor cores need for both products, and its exponential units."""
    scores = BLOCK_Q * BLOCK_KV / TENSOR_CORES
    products = scores * 2 * head_dim / MODEL.multiply_adds_per_cycle
    return products, scores / MODEL.exponentials_per_cycle


def _draw_units(figure: Figure) -> None:
    head_dims = (64, 128, 256)
    in_turn, at_once = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, title in ((in_turn, "One after the other"), (at_once, "Overlapped")):
        for row, head_dim in enumerate(head_dims):
            products, exponentials = cycles_of_step(head_dim)
            start = products if axes is in_turn else 0
            end = max(products, start + exponentials)
            box(axes, (0, row - 0.34), (products, 0.34), style.PALE_GREEN, style.GREEN)
            box(axes, (start, row), (exponentials, 0.34), style.PALE_ORANGE, style.ORANGE)
            label(axes, (end + 90, row), f"{products / end:.0%}", ha="left", weight="bold")
        axes.set(title=title, xlabel="clock cycles", xlim=(0, 5900), ylim=(2.6, -0.6))
        axes.set_xticks(range(0, 5121, 1024))
        axes.set_yticks(range(len(head_dims)), [f"D = {head_dim}" for head_dim in head_dims])
        axes.tick_params(axis="y", length=0)
    keys = [
        Patch(fc=style.PALE_GREEN, ec=style.GREEN, label="tensor cores"),
        Patch(fc=style.PALE_ORANGE, ec=style.ORANGE, label="exponentials (SFU)"),
    ]
    at_once.legend(handles=keys, loc="upper right")
    style.headline(figure, "At best, what share of the time can the tensor cores work?")
    style.footnote(
        figure,
        f"One step of {BLOCK_Q} queries and {BLOCK_KV} keys, at the peak rates of an H100's SM. "
        "The rest of the softmax is left out.",
    )


def softmax_in_time() -> Panel:
    controls = {
        "overlap": Control("overlap", [False, True], default=True),
        "take_turns": Control("take_turns", [False, True], default=True),
        "head_dim": Control("head_dim", USUAL_HEAD_DIMS),
    }
    return Panel("The softmax overlapping the matmuls", _draw_timelines, controls, height=5.9)


def busy_share(consumers: Sequence[Sequence[Step]]) -> float:
    """Of the tensor cores, from the first product's start to the last one's end."""
    products = _products_of(consumers)
    first, last = covering(products)
    return sum(end - start for start, end in products) / (last - first)


def _products_of(consumers: Sequence[Sequence[Step]]) -> list[Span]:
    return [span for steps in consumers for step in steps for span in step.scores + step.values]


def _draw_timelines(figure: Figure, overlap: bool, take_turns: bool, head_dim: int) -> None:
    settings = [(False, False), (overlap, take_turns)]
    runs = [steps_in_time(head_dim, *setting) for setting in settings]
    extents = [covering(_products_of(run)) for run in runs]
    parts = ("matmuls", "softmax")
    rows = [f"consumer {consumer}: {part}" for consumer in range(CONSUMERS) for part in parts]
    plots = figure.subplots(2)
    for axes, setting, run, extent in zip(plots, settings, runs, extents, strict=True):
        time_axes(axes, [*rows, "SFUs", "tensor cores"], extent[1])
        axes.set_xlim(extent[0], max(end for _, end in extents) * 1.003)
        _draw_consumers(axes, run, extent)
        axes.set_title(
            f"overlap={setting[0]:d}, take_turns={setting[1]:d}. "
            f"The tensor cores work {busy_share(run):.0%} of the time."
        )
    plots[0].set_xlabel("")
    meanings = {
        "QK: queries @ keys": (style.PALE_BLUE, style.BLUE),
        "softmax": (style.PALE_ORANGE, style.ORANGE),
        "PV: probabilities @ values": (style.PALE_GREEN, style.GREEN),
        "idle": (style.PALE_RED, style.PALE_RED),
    }
    legend_below(plots[1], meanings)
    style.headline(
        figure, f"One SM takes {BLOCK_Q} queries through {STEPS} steps of keys, at D = {head_dim}"
    )
    products, exponentials = (cycles / CONSUMERS for cycles in cycles_of_step(head_dim))
    style.footnote(
        figure,
        "A model, not a measurement. Matmuls and waits are logged on the emulator, and each "
        "softmax is put in after the wait for its scores. Durations are assumed: "
        f"{products / 2:.0f} cycles for a matmul, and for a softmax {MAXIMA_CYCLES} to find the "
        f"maxima and {exponentials:.0f} of exponentials. A tensor core queues "
        f"{MODEL.multiply_queue:.0f} cycles of work, and a warp with more to issue has to wait. "
        "Copies take no time, and are not drawn.",
    )


def _draw_consumers(axes: Axes, consumers: Sequence[Sequence[Step]], extent: Span) -> None:
    def mark(row: int, spans: Sequence[Span], color: str) -> None:
        widths = [(start, end - start) for start, end in spans]
        axes.broken_barh(widths, (row - 0.25, 0.5), color=color, lw=0, antialiased=False)

    units, cores = 2 * CONSUMERS, 2 * CONSUMERS + 1
    axes.axhline(units - 0.5, color=style.MUTED, lw=0.6)
    mark(cores, [extent], style.PALE_RED)
    for consumer, steps in enumerate(consumers):
        row = 2 * consumer
        for number, (scores, maxima, exponentials, values) in enumerate(steps):
            softmax = covering(maxima + exponentials)
            bar(axes, row, covering(scores), str(number), style.PALE_BLUE, style.BLUE)
            bar(axes, row + 1, softmax, str(number), style.PALE_ORANGE, style.ORANGE)
            bar(axes, row, covering(values), str(number), style.PALE_GREEN, style.GREEN)
            mark(units, exponentials, style.ORANGE)
            mark(cores, scores, style.BLUE)
            mark(cores, values, style.GREEN)


def lazy_shift() -> Panel:
    scores = Control("scores", list(KINDS_OF_SCORES))
    return Panel("Lazy rescaling", _draw_shifts, {"scores": scores}, height=4.7)


def scores_of_kind(kind: str) -> torch.Tensor:
    spread, growth = KINDS_OF_SCORES[kind]
    noise = torch.randn(LAZY_STEPS, WARP_ROWS, BLOCK_KV, generator=torch.Generator().manual_seed(0))
    return spread * noise + growth * torch.arange(LAZY_STEPS)[:, None, None]


def _draw_shifts(figure: Figure, scores: str) -> str:
    drawn = scores_of_kind(scores)
    shifts, moved = lazy_shifts(drawn)
    tops = drawn.amax(-1)
    maxima = tops.cummax(0).values
    row = int((maxima[-1] - maxima[0]).argmax())
    one_row, warp = figure.subplots(2, sharex=True, height_ratios=(3, 1.1))

    edges, shift = torch.arange(LAZY_STEPS + 1) - 0.5, shifts[:, row].numpy()
    room = f"no rescale up to shift + {SLACK}"
    one_row.stairs(shift + SLACK, edges, baseline=shift, fill=True, fc=style.PALE_BLUE, label=room)
    one_row.stairs(shift, edges, baseline=None, color=style.BLUE, lw=2.5, label="shift")
    one_row.stairs(
        maxima[:, row], edges, baseline=None, color=style.INK, lw=1, label="maximum so far"
    )
    one_row.plot(tops[:, row], ".", color=style.MUTED, label="a step's largest score")
    one_row.set_ylabel(f"row {row}'s scores,\nin units of log 2")
    one_row.use_sticky_edges = False
    one_row.legend(ncols=4, loc="lower left", bbox_to_anchor=(-0.01, 1), columnspacing=1.2)

    grew = (maxima.diff(dim=0, prepend=torch.full((1, WARP_ROWS), -torch.inf)) > 0).any(1)
    rules = {"always": torch.ones_like(moved), "if a maximum grew": grew, "lazily": moved}
    for place, rescales in enumerate(rules.values()):
        colors = [style.ORANGE if rescale else style.FAINT for rescale in rescales]
        warp.bar(range(LAZY_STEPS), 0.7, 0.85, place - 0.35, color=colors)
    names = [f"{name}: {int(rescales.sum())}" for name, rescales in rules.items()]
    warp.set_yticks(range(len(rules)), names)
    warp.set(xlim=(-0.5, LAZY_STEPS - 0.5), ylim=(2.6, -0.6), xlabel=f"step of {BLOCK_KV} keys")
    warp.set_title(f"When a warp rescales its {WARP_ROWS} rows")
    warp.tick_params(axis="y", length=0)

    verdict = f"in {int(moved.sum())} of {LAZY_STEPS} steps"
    spread, growth = KINDS_OF_SCORES[scores]
    trend = f", and a mean that grows by {growth} with each step" if growth else ""
    style.headline(figure, f"With {scores} scores, the warp rescales {verdict}")
    style.footnote(
        figure,
        f"Normal scores with a standard deviation of {spread}{trend}. The shifts are "
        "lazy_softmax.cuh's, run on the emulator. The row shown is the one whose maximum grows "
        "the most.",
    )
    return verdict


def causal_order() -> Panel:
    controls = {
        "length": Control("length", [1024, 2048, 4096, 8192], default=4096, slider=True),
        "heads": Control("batch × heads", [8, 16, 32, 64], default=16, slider=True),
    }
    return Panel("The steps of the busiest SM", _draw_orders, controls, height=4.5)


def steps_by_worker(dealt: Sequence[Sequence[QueryTile]]) -> list[int]:
    return [sum(tile.causal_steps for tile in own) for own in dealt]


def _draw_orders(figure: Figure, length: int, heads: int) -> str:
    orders = {
        "In plain order": dealt_plainly(heads, length // BLOCK_Q),
        "By the tile scheduler": dealt_by_scheduler(heads, length // BLOCK_Q),
    }
    plain, ours = (steps_by_worker(dealt) for dealt in orders.values())
    mean = sum(ours) / WORKERS
    plots = figure.subplots(1, 2, sharey=True)
    for axes, (title, dealt) in zip(plots, orders.items(), strict=True):
        busiest = max(steps_by_worker(dealt))
        box(axes, (0, 0), (WORKERS, busiest), style.PALE_RED, zorder=0)
        tiles = axes.add_collection(_stacked(dealt))
        axes.axhline(mean, color=style.INK, ls="--", lw=1)
        axes.set(xlim=(0, WORKERS), ylim=(0, 1.03 * max(plain + ours)), xlabel="SM")
        axes.set_title(f"{title}: {1 - mean / busiest:.0%} of the time is idle")
    plots[0].set_ylabel("steps (time ↑)")
    figure.colorbar(tiles, ax=plots, label="head", aspect=30, pad=0.02, ticks=[0, heads - 1])

    verdict = f"{max(plain)} in plain order, and {max(ours)} by the tile scheduler"
    style.headline(figure, f"The busiest SM's steps: {verdict}")
    style.footnote(
        figure,
        f"Causal attention on {WORKERS} SMs. Each bar is a tile of {BLOCK_Q} queries, as tall as "
        f"its steps of {BLOCK_KV} keys. The order on the right is the kernel's own, run on the "
        "emulator. Dashed: the mean. Pale red: waiting for the busiest.",
    )
    return verdict


def _stacked(dealt: Sequence[Sequence[QueryTile]]) -> PolyCollection:
    outlines, heads = [], []
    for x, own in enumerate(dealt):
        top = 0
        for tile in own:
            bottom, top = top, top + tile.causal_steps
            outlines.append([(x, bottom), (x + 1, bottom), (x + 1, top), (x, top)])
            heads.append(tile.head)
    return PolyCollection(outlines, array=heads, cmap="viridis", edgecolors="white", lw=0.3)


def winners_by_length() -> Panel:
    controls = {
        "head_dim": Control("head_dim", USUAL_HEAD_DIMS),
        "causal": Control("causal", [False, True]),
    }
    return Panel("Which stage wins at which length", _draw_winners, controls, height=4.4)


def times_by_length(speeds: Speeds, head_dim: int, causal: bool) -> Times:
    """The stages, and then SDPA's backends. Only those on tensor cores go beyond SIZES."""
    ladder = [Contender.of(each) for each in registry.family("attention").stages]
    stages: Times = {contender.name: {} for contender in ladder}
    backends: Times = {}
    for length in sorted({*SIZES, *(case.length for case in SMALL_ATTENTION)}):
        case = small_attention(length, "fp16", head_dim, causal)
        field = speeds.measure(case, ladder if length in SIZES else ladder[-2:])
        for contender, measurement in field.items():
            stages[contender.name][length] = measurement.ms
            for peer, ms in measurement.peer_ms.items():  # the top stage's race has the last word
                backends.setdefault(peer, {})[length] = ms
    return {name: times for name, times in (stages | backends).items() if times}


def _draw_winners(figure: Figure, head_dim: int, causal: bool) -> None:
    case = small_attention(SIZES[-1], "fp16", head_dim, causal)
    speeds = speeds_for(case, Contender.of(stage("attention/flash_hopper")))
    times = times_by_length(speeds, head_dim, causal)
    if not times:
        style.note_instead(figure.subplots(), speeds.why_untimed)
        return
    lengths = sorted({length for own in times.values() for length in own})
    chart, table = figure.subplots(1, 2, width_ratios=(1, 1.25))

    for name, own in times.items():
        rates = [case.resized(length).flops / ms / 1e9 for length, ms in own.items()]
        color, dashes = SDPA_LINES.get(name, (style.color_of(name), "o-"))
        chart.plot(list(own), rates, dashes, color=color, label=name.removeprefix("attention/"))
    style.size_axis(chart, lengths, "sequence length")
    chart.set(ylabel="TFLOP/s", ylim=(0, None), title="Speed")
    chart.yaxis.grid(True)
    chart.legend(loc="upper left", fontsize=8, labelspacing=0.25, frameon=True, edgecolor="none")
    _draw_times(table, times, lengths)

    shape = f"B={case.batch} H={case.heads} D={head_dim} fp16" + (" causal" if causal else "")
    style.headline(figure, f"Every attention stage and SDPA's backends, on {shape}")
    provenance = speeds.provenance(
        [Contender.of(each) for each in registry.family("attention").stages]
    )
    style.footnote(figure, f"{provenance} Bold: the fastest of all. Tinted: the fastest stage.")


def _draw_times(axes: Axes, times: Times, lengths: Sequence[int]) -> None:
    for col, length in enumerate(lengths):
        column = {name: own[length] for name, own in times.items() if length in own}
        best_stage = min(ms for name, ms in column.items() if name not in SDPA_LINES)
        for row, name in enumerate(times):
            if name not in column:
                continue
            if column[name] == best_stage:
                box(axes, (col - 0.48, row - 0.45), (0.96, 0.9), style.color_of(name), alpha=0.35)
            weight = "bold" if column[name] == min(column.values()) else "normal"
            label(axes, (col, row), rounded(1000 * column[name]), size=8.5, weight=weight)
    axes.set(xlim=(-0.5, len(lengths) - 0.5), ylim=(len(times) - 0.5, -0.5))
    axes.set(title="Microseconds", xlabel="sequence length")
    axes.set_xticks(range(len(lengths)), map(str, lengths))
    axes.set_yticks(range(len(times)), [name.removeprefix("attention/") for name in times])
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)


PICTURES = {
    "two_units": two_units,
    "softmax_in_time": softmax_in_time,
    "lazy_shift": lazy_shift,
    "causal_order": causal_order,
    "winners_by_length": winners_by_length,
}
