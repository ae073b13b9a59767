"""One step of lesson 42 or 43: the time of a decode step without its idea, and with it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.stage import Stage
from llmspeed_lab.families.attention import STEP_CASES
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Panel


def gain_pictures(stage: Stage[Any], ideas: Mapping[str, str]) -> dict[str, Callable[[], Panel]]:
    """For the family "decode", each is named decode_STEP_gain."""

    def picture(step: str) -> Panel:
        return Panel(ideas[step], functools.partial(draw_gain, stage, step, ideas[step]), height=2)

    return {f"{stage.family}_{step}_gain": functools.partial(picture, step) for step in ideas}


def draw_gain(stage: Stage[Any], step: str, idea: str, figure: Figure) -> None:
    axes, speeds = figure.subplots(), speeds_for()
    found = speeds.experiment(f"{stage.family}_steps_us").items()
    times = {key.partition(": ")[2]: us for key, us in found if key.startswith(f"{step}: ")}
    style.footnote(figure, f"On {STEP_CASES[step]}. {speeds.provenance([Contender.of(stage)])}")
    if not times:
        style.headline(figure, idea)
        style.note_instead(axes, speeds.why_untimed)
        return
    colors = [style.PEER_COLOR] * (len(times) - 1) + [style.color_of(stage.name)]
    style.labelled_bars(axes, times, [f"{rounded(us)} µs" for us in times.values()], colors)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    before, *_, after = times.values()
    style.headline(figure, f"{idea}: {before / after:.2f}× the speed")
