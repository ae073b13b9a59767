"""A stage's bar beside cuBLAS's, for each of several products."""

from collections.abc import Callable, Mapping

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from llmspeed_lab.bench.speeds import Speeds
from llmspeed_lab.core.case import Case
from llmspeed_lab.families.gemm import CUBLAS
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.widgets import style


def draw_beside_cublas(
    axes: Axes,
    speeds: Speeds,
    contender: Contender,
    ticks: Mapping[Case, str],
    caption: Callable[[Case, float], str],
    width: float,
) -> None:
    """`caption` gives the text above a bar, from its case and its TFLOP/s."""
    colors = {contender.name: style.color_of(contender.name), CUBLAS: style.MUTED}
    for place, case in enumerate(ticks):
        if ours := speeds.measure(case, [contender]).get(contender):
            rates = [ours.tflops, ours.peer_tflops(CUBLAS)]
            sides = [place - width / 2, place + width / 2]
            bars = axes.bar(sides, rates, width, color=list(colors.values()))
            axes.bar_label(bars, [caption(case, rate) for rate in rates], padding=2, fontsize=8.5)
    if not axes.containers:
        style.note_instead(axes, speeds.why_untimed)
        return
    axes.set_xticks(range(len(ticks)), list(ticks.values()), linespacing=1.4)
    axes.tick_params(axis="x", length=0)
    keys = [Patch(color=color, label=name) for name, color in colors.items()]
    axes.legend(handles=keys, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.98))
