"""Pictures of the single pass: the order in which its blocks add to dq, and what it gains."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds, speeds_for
from llmspeed_lab.families.attention import BACKWARD, PASSES, TRAINING
from llmspeed_lab.lessons.drawing.shapes import Point, box, canvas, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

BLOCKS, STEPS = 4, 8  # a tile of keys is twice as high as a step of queries


def timetable(spacing: int) -> list[dict[int, int]]:
    """For each block, when it adds to each tile of dq, if they start `spacing` tiles apart.

    They add in the order in which they would arrive, and an addition takes one step.
    """
    times: list[dict[int, int]] = [{} for _ in range(BLOCKS)]
    for step in range(STEPS):
        for block, own in enumerate(times):
            tile = (block * spacing + step) % STEPS
            earlier = [*own.values(), *(other[tile] for other in times if tile in other)]
            own[tile] = max(earlier, default=-1) + 1
    return times


def steps_taken(times: list[dict[int, int]]) -> int:
    return 1 + max(max(own.values()) for own in times)


def taking_turns() -> Panel:
    controls = {"tile": Control("tile of dq", range(STEPS), 4, slider=True)}
    return Panel("Taking turns at dq", _draw_turns, controls, height=3.2)


def _draw_turns(figure: Figure, tile: int) -> None:
    queue, spread = timetable(0), timetable(STEPS // BLOCKS)
    second = steps_taken(queue) + 3
    axes = canvas(figure, second + STEPS + 0.2, BLOCKS + 2)
    _draw_timetable(axes, (2, 1.1), "All start at tile 0", queue, tile)
    _draw_timetable(axes, (second, 1.1), "Each starts two tiles further on", spread, tile)
    for block in range(BLOCKS):
        label(axes, (1.8, 1.6 + block), f"block {block}", ha="right")
    order = sorted(range(BLOCKS), key=lambda block: spread[block][tile])
    style.headline(
        figure,
        f"A queue takes {steps_taken(queue)} steps. Spread out, the blocks take "
        f"{steps_taken(spread)}, and add to tile {tile} in the order {', '.join(map(str, order))}",
    )
    style.footnote(
        figure,
        "A model, with no mask. Each block owns a tile of keys. The figures are the tiles of "
        "queries whose dq it adds to, and in the red steps it waits for its turn.",
    )


def _draw_timetable(
    axes: Axes, corner: Point, title: str, times: list[dict[int, int]], marked: int
) -> None:
    x, y = corner
    label(axes, (x, y - 0.55), title, ha="left", weight="bold")
    label(axes, (x, y + BLOCKS + 0.45), "time →", ha="left", color=style.MUTED)
    for block, own in enumerate(times):
        for time in {*range(max(own.values()))} - {*own.values()}:
            box(axes, (x + time, y + block), (1, 1), style.PALE_RED, "white")
        for tile, time in own.items():
            fill = style.PALE_BLUE if tile == marked else style.FAINT
            box(axes, (x + time, y + block), (1, 1), fill, "white")
            label(axes, (x + time + 0.5, y + block + 0.5), str(tile))


def one_pass_gain() -> Panel:
    return Panel("One pass against two", _draw_gain, height=2.4)


def _draw_gain(figure: Figure) -> None:
    speeds = speeds_for()
    if speeds.is_live and not speeds.gpu.is_hopper:
        speeds = RecordedSpeeds(recorded(), "this GPU lacks the instructions")
    times = speeds.experiment("backward_passes_ms")
    if not times:
        style.headline(figure, "One pass against two")
        return style.note_instead(figure.subplots(), "Not recorded yet:\ntiming it takes a GPU.")

    gains, colors = [], [style.PEER_COLOR, style.color_of(BACKWARD.name)]
    for axes, case in zip(figure.subplots(1, len(TRAINING), sharey=True), TRAINING, strict=True):
        two, one = (ms := {name: times[f"{case}, {name}"] for name in PASSES}).values()
        gains.append(two / one)
        style.labelled_bars(axes, ms, [f"{rounded(each)} ms" for each in ms.values()], colors)
        title = f"D = {case.head_dim}{', causal' * case.causal}"
        axes.set(title=title, xticks=[], xlim=(0, 1.6 * max(two, one)))
        axes.spines["bottom"].set_visible(False)
    style.headline(figure, f"One pass has {min(gains):.2f} to {max(gains):.2f}× the speed of two")
    style.footnote(
        figure,
        f"The backward alone, on {TRAINING[0].batch} sequences of {TRAINING[0].length:,} tokens in "
        f"BF16. {speeds.provenance([Contender.of(BACKWARD)])}",
    )
