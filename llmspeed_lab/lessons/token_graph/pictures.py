"""Pictures for 71_token_graph: the state that a replayed step lives on, and its timeline."""

from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.shapes import arrow, box, canvas, label
from llmspeed_lab.lessons.drawing.token_timeline import timeline_panel
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

PROMPT = 5
WORDS = ("Paris", ".", "It", "is", "a")  # the first comes from the prompt's pass
_KERNELS = ("embed", "rope_and_cache", "attention", "sample", "advance")
_PITCH, _WIDTH, _LEFT = 17, 13.5, 16


def replayed_step() -> Panel:
    replay = Control("replay", range(1, len(WORDS)), slider=True)
    return Panel("One graph, replayed on changing memory", _draw, {"replay": replay}, height=3.6)


def _draw(figure: Figure, replay: int) -> None:
    axes = canvas(figure, 100, 33)
    position, taken, made = PROMPT + replay - 1, WORDS[replay - 1], WORDS[replay]
    label(axes, (0, 4.5), "The graph:\nthe same in\nevery replay", ha="left", weight="bold")
    label(axes, (0, 21), "Memory:\nsame addresses,\nnew values", ha="left", weight="bold")
    cells = (
        ("token", f"“{taken}”", False),
        ("position", str(position), False),
        ("length", str(position + 1), False),
        ("token", f"“{made}”", True),
        ("position, length", f"{position + 1}, {position + 2}", True),
    )
    box(axes, (_LEFT - 1.5, 0), (4 * _PITCH + _WIDTH + 3, 9), style.FAINT)
    for place, (kernel, (name, value, is_written)) in enumerate(zip(_KERNELS, cells, strict=True)):
        left = _LEFT + place * _PITCH
        middle = left + _WIDTH / 2
        box(axes, (left, 2), (_WIDTH, 5), "white", style.MUTED)
        label(axes, (middle, 4.5), kernel, size=9)
        if place:
            label(axes, (left - (_PITCH - _WIDTH) / 2, 4.5), "→" if place == 4 else "…")
        fill, edge = (
            (style.PALE_ORANGE, style.ORANGE) if is_written else (style.PALE_BLUE, style.BLUE)
        )
        box(axes, (left, 17), (_WIDTH, 8), fill, edge)
        label(axes, (middle, 19.2), name, size=8.5, color=style.MUTED)
        label(axes, (middle, 22.5), value, weight="bold")
        start, end = (7, 17) if is_written else (17, 7)
        arrow(axes, (middle, start), (middle, end), edge)
        label(axes, (middle + 1, 13), "writes" if is_written else "reads", ha="left", size=8.5)
    first, last = _LEFT + _PITCH + _WIDTH / 2, _LEFT + 3.5 * _PITCH + _WIDTH / 2
    axes.plot([last, last, first], [26, 30, 30], color=style.INK, lw=1.2)
    arrow(axes, (first, 30), (first, 26))
    label(axes, ((first + last) / 2, 32), "what this replay writes, the next one reads")
    style.headline(
        figure, f"Replay {replay} turns “{taken}” into “{made}”, with no input from the host"
    )
    style.footnote(
        figure,
        f"After a prompt of {PROMPT} tokens. Most kernels are left out: they read only the weights "
        "and each other's results.",
    )


PICTURES = {
    "replayed_step": replayed_step,
    "graph_timeline": lambda: timeline_panel("token/eager", "token/graph"),
}
