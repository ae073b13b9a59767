"""Pictures for 73_token_overlapped: a model of the boundary between kernels, and the timeline."""

from typing import NamedTuple

from matplotlib.figure import Figure

from llmspeed_lab.lessons.drawing.timeline import Span, bar, legend_below, time_axes
from llmspeed_lab.lessons.drawing.token_timeline import timeline_panel
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Panel

START, STREAM, FINISH = 1.0, 7.0, 3.0  # a kernel's phases, in no unit
_LOOKS = {
    "start": (style.FAINT, style.MUTED),
    "load weights": (style.PALE_BLUE, style.BLUE),
    "wait": ("white", style.MUTED),
    "add up, store": (style.PALE_GREEN, style.GREEN),
}
_TITLES = (
    "overlap=0: one kernel after another",
    "overlap=1: a dependent launch, which waits before it does anything",
    "overlap=2: it prefetches its first weights, and then waits",
)


class Phase(NamedTuple):
    name: str
    span: Span


def kernel_boundary() -> Panel:
    return Panel("The boundary between two kernels", _draw_boundary, height=4.6)


def first_kernel() -> list[Phase]:
    return _in_turn(0, {"load weights": STREAM, "add up, store": FINISH})


def second_kernel(overlap: int) -> list[Phase]:
    if overlap == 0:
        phases = {"start": START, "load weights": STREAM, "add up, store": FINISH}
        return _in_turn(STREAM + FINISH, phases)
    early = FINISH if overlap == 2 else 0
    before = {"start": START, "load weights" if early else "wait": FINISH}
    after = {"load weights": STREAM - early, "add up, store": FINISH}
    return _in_turn(STREAM - START, before) + _in_turn(STREAM + FINISH, after)


def idle_span(overlap: int) -> Span:
    return STREAM, next(span[0] for name, span in second_kernel(overlap) if name == "load weights")


def _in_turn(start: float, lengths: dict[str, float]) -> list[Phase]:
    phases = []
    for name, length in lengths.items():
        phases.append(Phase(name, (start, start := start + length)))
    return phases


def _draw_boundary(figure: Figure) -> None:
    plots = figure.subplots(len(_TITLES), 1)
    for overlap, (axes, title) in enumerate(zip(plots, _TITLES, strict=True)):
        time_axes(axes, ("kernel", "next kernel"), second_kernel(0)[-1].span[1])
        for row, phases in enumerate((first_kernel(), second_kernel(overlap))):
            for name, span in phases:
                bar(axes, row, span, name, *_LOOKS[name])
        axes.axvspan(*idle_span(overlap), color=style.PALE_RED, lw=0, zorder=0)
        axes.set(title=title, xlabel="time →" * (axes is plots[-1]))
    legend_below(plots[-1], {"the memory is idle": (style.PALE_RED, style.PALE_RED)})
    style.headline(figure, "Weights depend on no kernel, so they can be prefetched")
    style.footnote(figure, "A sketch, and not to scale. A kernel's many blocks are drawn as one.")


PICTURES = {
    "kernel_boundary": kernel_boundary,
    "overlapped_timeline": lambda: timeline_panel("token/fused", "token/overlapped"),
}
