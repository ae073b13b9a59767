"""What the speedup panel has for a reader's op without a GPU: each kernel's bytes, end to end."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import Untimed
from llmspeed_lab.measure.call_traffic import METHOD, CallTraffic, Uncountable, traffic_of
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.findings import SpeedFindings
from llmspeed_lab.widgets.topic import Topic

_LETTERS_ACROSS = 85  # of the longest bar


def draw_kernel_bytes(topic: Topic, figure: Figure, dtype: str) -> SpeedFindings:
    case = topic.family.case(dtype, topic.family.sizes.values[-2:][0])
    found: dict[Contender, CallTraffic] = {}
    notes = []
    for contender in topic.field(dtype):
        try:
            with progress(f"Tracing {contender.name} ..."):
                (traffic,), _ = traffic_of(contender, [case])
            if traffic.global_bytes < case.least_bytes // 4:
                raise Uncountable("it does its work by other means")
            found[contender] = traffic
        except Uncountable as error:
            notes.append(f"The traffic of {contender.name} is unknown: {error}.")

    headline, shares = f"{topic.label} can be timed only on a GPU.", {}
    if len(found) == 2:
        (baseline, before), (_, now) = found.items()
        shares["global traffic"] = now.global_bytes / before.global_bytes
        headline += (
            f"\nWhere bandwidth is the bottleneck, its bytes predict "
            f"{rounded(before.global_bytes / now.global_bytes, 2)}× the speed of {baseline.name}."
        )
    style.headline(figure, headline)
    _draw_bars(figure.subplots(), found, case.least_bytes)
    style.footnote(figure, " ".join([f"On {case}. Each box is one kernel.", METHOD, *notes]))
    return SpeedFindings({}, Untimed.NEEDS_A_GPU, is_live=False, traffic_shares=shares)


def _draw_bars(axes: Axes, found: dict[Contender, CallTraffic], least: int) -> None:
    """In units of the least, so that the figures hold for other sizes too."""
    longest = max([least, *(each.global_bytes for each in found.values())])
    for row, (contender, traffic) in enumerate(found.items()):
        kernels, start = [*traffic.traced, *traffic.counted], 0.0
        tint = (1 + np.array(to_rgb(style.color_for(contender)))) / 2
        for name, size in kernels:
            box = axes.barh(row, size / least, 0.62, start, fc=tint, ec="white")
            if len(name) <= _LETTERS_ACROSS * size / longest:
                axes.bar_label(box, [name], label_type="center", fontsize=8.5)
            start += size / least
        count = f"{len(kernels)} kernel{'s' * (len(kernels) > 1)}"
        total = f"{format_bytes(traffic.global_bytes)}\n{count}"
        axes.annotate(total, (start, row), (5, 0), textcoords="offset points", va="center", size=9)
    axes.axvline(1, ls=":", color=style.INK, lw=1, zorder=0)
    axes.set_yticks(range(len(found)), [each.label for each in found])
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=(0, 1.14 * longest / least), ylim=(max(len(found), 1) - 0.5, -0.5))
    axes.set_xlabel(f"global traffic ÷ the least possible, which is {format_bytes(least)}")
