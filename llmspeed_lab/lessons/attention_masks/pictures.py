"""Pictures for lesson 26: the tiles that are visited, sharing them out, and the cap's error."""

import itertools
from collections.abc import Mapping

import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from llmspeed_lab.lessons.attention_masks import panels
from llmspeed_lab.lessons.attention_masks.traces import TILE, mask_of, our_tanh, schedules, visits
from llmspeed_lab.lessons.drawing.shapes import box, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

LENGTH = 8 * TILE
WINDOWS = (1, 8, 16, 17, 18, 32, 48, 64, LENGTH)
DOCUMENTS = (40, 9, 58, 21)

SHORT_SEQUENCES = (20, 9, 35, 14, 27, 16)
MULTIPROCESSORS = 6

HARDWARE_TANH_ERROR = 2**-11  # relative, by the PTX manual


def visited_tiles() -> Panel:
    controls = {"window": Control("window", WINDOWS, 32, slider=True)}
    return Panel("The tiles that a window leaves", _draw_window, controls, height=5.6)


def packed_tiles() -> Panel:
    controls = {"window": Control("window", (8, 16, 32, LENGTH), LENGTH, slider=True)}
    return Panel("The tiles of packed sequences", _draw_packing, controls, height=5.6)


def _draw_window(figure: Figure, window: int) -> None:
    masks = {"Causal": ((LENGTH,), LENGTH), f"A window of {window}": ((LENGTH,), window)}
    before, after = _draw_visits(figure, masks)
    style.headline(figure, f"With a window of {window}, the blocks load {after} tiles of {before}")


def _draw_packing(figure: Figure, window: int) -> None:
    packed = f"Sequences of {', '.join(map(str, DOCUMENTS))}"
    _draw_visits(figure, {"One sequence": ((LENGTH,), window), packed: (DOCUMENTS, window)})
    style.headline(figure, "Each packed sequence is cut into tiles from its own first token")


def _draw_visits(figure: Figure, masks: Mapping[str, tuple[tuple[int, ...], int]]) -> list[int]:
    """Returns how many tiles each mask takes."""
    counts, colors = [], ListedColormap(["white", style.PALE_ORANGE, style.BLUE])
    for axes, (title, mask) in zip(figure.subplots(1, 2), masks.items(), strict=True):
        seen, cells = mask_of(*mask), torch.zeros(LENGTH, LENGTH)
        tiles = [(visit, first) for visit in visits(*mask) for first in visit.steps]
        for (queries, keys), first in tiles:
            end = min(first + TILE, keys.stop)
            cells[queries.start : queries.stop, first:end] = 1
            box(axes, (first, queries.start), (end - first, len(queries)), edge=style.INK, lw=0.7)
        extent = (0, LENGTH, LENGTH, 0)
        axes.imshow(cells + seen, colors, vmin=0, vmax=2, extent=extent, interpolation="nearest")
        useful = int(seen.sum()) / (len(tiles) * TILE**2)
        axes.set_title(f"{title}\n{len(tiles)} tiles, and {useful:.0%} of their scores count")
        ticks = range(0, LENGTH + 1, 2 * TILE)
        axes.set(xlabel="key", ylabel="query", xticks=ticks, yticks=ticks)
        counts.append(len(tiles))
    style.footnote(
        figure,
        "Blue: the query sees the key. Pale orange: the key is loaded, and then masked. White: "
        "never loaded. The boxes come from the addresses that each block of attention/flash "
        f"touched on the emulator, with tiles of {TILE}×{TILE}. A box that is cut short still "
        "costs a step.",
    )
    return counts


def sharing_tiles() -> Panel:
    controls = {"longest": Control("longest sequence", (48, 96, 144, 192), 144, slider=True)}
    return Panel("Sharing out packed sequences", _draw_sharing, controls, height=5.4)


def _draw_sharing(figure: Figure, longest: int) -> None:
    lengths = (*SHORT_SEQUENCES, longest)
    orders = schedules(lengths, MULTIPROCESSORS)
    ends = [max(turn.start + turn.steps for turn in turns) for turns in orders.values()]
    rows = figure.subplots(len(orders), sharex=True)
    for axes, (name, turns), end in zip(rows, orders.items(), ends, strict=True):
        for number, start, steps, sequence in turns:
            fill = style.BLUE if sequence == len(SHORT_SEQUENCES) else style.ORANGE
            box(axes, (start, number - 0.42), (steps, 0.84), fill, "white")
        axes.axvline(end, color=style.INK, lw=1)
        label(axes, (end + 0.01 * max(ends), MULTIPROCESSORS / 2 - 0.5), f"{end} steps", ha="left")
        axes.set(title=name, ylabel="SM", yticks=range(MULTIPROCESSORS))
        axes.set(xlim=(0, 1.1 * max(ends)), ylim=(MULTIPROCESSORS - 0.4, -0.6))
    rows[-1].set_xlabel("time, in steps of the main loop")
    rows[-1].xaxis.get_major_locator().set_params(integer=True)
    times = ", then ".join(str(end) for end, _ in itertools.groupby(ends))
    style.headline(figure, f"The same work in three orders. Steps until it is done: {times}")
    style.footnote(
        figure,
        f"Blue: a causal sequence of {longest} tokens. Orange: {len(SHORT_SEQUENCES)} short ones "
        f"that lie before it. The steps of each tile, and the list's order, are traced from "
        f"attention/flash. The GPU is a model: {MULTIPROCESSORS} SMs that run a block at a time.",
    )


def cap_error() -> Panel:
    controls = {"cap": Control("soft cap", (10, 30, 50, 1000, 10_000), 50, slider=True)}
    return Panel("Three ways to tanh", _draw_cap, controls, height=4.1)


def weight_errors(scores: torch.Tensor, cap: float) -> dict[str, torch.Tensor]:
    """An absolute error in a score is a relative error in its probability."""
    exact = cap * (scores.double() / cap).tanh()
    x = scores / cap
    results = {"1 − 2 / (e²ˣ + 1)": 1 - 2 / ((2 * x).exp() + 1), "ours": our_tanh(x)}
    errors = {name: (cap * tanh.double() - exact).abs() for name, tanh in results.items()}
    return {"tanh.approx, at most": HARDWARE_TANH_ERROR * exact, **errors}


def _draw_cap(figure: Figure, cap: float) -> None:
    left, right = figure.subplots(1, 2, width_ratios=(2, 3))
    wide = torch.linspace(-3 * cap, 3 * cap, 200)
    left.plot(wide, wide, color=style.MUTED, lw=1, ls="--")
    left.plot(wide, cap * (wide / cap).tanh(), color=style.BLUE, lw=2)
    left.set(xlabel="score", ylabel="capped score", ylim=(-1.5 * cap, 1.5 * cap), title="The cap")

    scores = torch.linspace(0, 64, 1025)[1:].view(32, 32)
    errors = weight_errors(scores.flatten(), cap)
    colors = (style.RED, style.ORANGE, style.BLUE)
    for (name, error), color in zip(errors.items(), colors, strict=True):
        right.plot(scores[:, -1], error.view(32, 32).amax(1), color=color, label=name)
    right.axhline(2**-11, color=style.INK, lw=1, ls="--", label="rounding to FP16")
    style.log_axis(right, "relative error")
    right.set(ylim=(1e-8, 10), xlabel="score", yticks=(1e-8, 1e-6, 1e-4, 1e-2))
    right.set_yticklabels(["10⁻⁸", "10⁻⁶", "10⁻⁴", "10⁻²"])
    right.set_title("The error of a probability")
    right.legend(ncols=2, loc="upper left")
    worst, _, ours = (float(error.max()) for error in errors.values())
    style.headline(
        figure,
        f"Under a cap of {cap:,}, the hardware's tanh can put a probability off by {worst:.1%}. "
        f"Ours: {ours:.3%}",
    )
    style.footnote(
        figure,
        "The red line is the bound in the PTX manual. The others are measured in FP32 against "
        "float64, the worst of every 32 scores; ours is the kernels' code, run on the emulator.",
    )


PICTURES = {
    "visited_tiles": visited_tiles,
    "packed_tiles": packed_tiles,
    "sharing_tiles": sharing_tiles,
    "cap_error": cap_error,
    "masks_correctness": panels.masks_correctness,
    "masks_memory": panels.masks_memory,
    "masks_speedup": panels.masks_speedup,
}
