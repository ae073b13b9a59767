"""One step of a lesson: the kernel without its idea and with it, in speed and in counts."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds, Speeds, speeds_for
from llmspeed_lab.core.family import Unit
from llmspeed_lab.emulator.requests import Request
from llmspeed_lab.emulator.tracing import log_events, log_requests
from llmspeed_lab.families.gemm import GemmCase, Steps
from llmspeed_lab.lessons.drawing.gemm_traces import addresses_of
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import traced
from llmspeed_lab.progress import progress
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Panel

Counter = Callable[[Contender, GemmCase], int]


def _traced(count: str) -> Counter:
    return lambda kernel, case: getattr(traced(kernel, case), count)


def _requests(kernel: Contender, case: GemmCase, access: str) -> list[Request]:
    requests = log_requests(kernel.bound_to(case), *case.make_inputs("cpu"))
    return [request for request in requests if request.access == access]


def _shared_bytes(kernel: Contender, case: GemmCase) -> int:
    """From the first that a block writes to the last."""
    stores = _requests(kernel, case, "shared store")
    end = max(max(addresses_of(store)) + store.width for store in stores)
    return end - min(min(addresses_of(store)) for store in stores)


def _barriers(kernel: Contender, case: GemmCase) -> int:
    """Those at which all of the first block's warps arrive, and then wait."""
    events = log_events(kernel.bound_to(case), *case.make_inputs("cpu"))
    own = [event for event in events if event.block == 0]
    warps = {event.warp for event in own}
    meetings = defaultdict(set)
    for event in own:
        meetings[event.barrier, event.turn].add((event.kind, event.warp))
    everyone = set(itertools.product(("arrive", "wait"), warps))
    return sum(meeting >= everyone for meeting in meetings.values())


COUNTERS: dict[str, Counter] = {
    "global load requests": _traced("global_load_requests"),
    "global store requests": _traced("global_store_requests"),
    "sectors loaded": _traced("global_load_sectors"),
    "shared load requests": lambda kernel, case: len(_requests(kernel, case, "shared load")),
    "bytes of shared memory": _shared_bytes,
    "wavefronts read": _traced("shared_load_wavefronts"),
    "bank conflicts": _traced("bank_conflicts"),
    "barriers": _barriers,
}


@dataclass(frozen=True)
class Gain:
    """What a step's picture shows."""

    idea: str
    counts: tuple[str, ...] = ()  # keys of COUNTERS
    unit: Unit = Unit.TFLOPS


def gain_pictures(
    steps: Steps, gains: Mapping[str, Gain], small: GemmCase
) -> dict[str, Callable[[], Panel]]:
    """Each is named STEP_gain. `small` is the case on which they count."""

    def picture(name: str) -> Panel:
        draw = functools.partial(_draw, steps, name, gains[name], small)
        return Panel(gains[name].idea, draw, height=1.25 + 0.35 * len(steps.steps[name].kernels))

    return {f"{name}_gain": functools.partial(picture, name) for name in steps.steps}


def _speeds_for(steps: Steps) -> Speeds:
    speeds = speeds_for()
    if speeds.is_live and not steps.run_on(speeds.gpu):
        return RecordedSpeeds(recorded(), "this GPU lacks their instructions")
    return speeds


def _draw(steps: Steps, name: str, gain: Gain, small: GemmCase, figure: Figure) -> str:
    case, kernels = steps.steps[name]
    colors = [style.PEER_COLOR] * (len(kernels) - 1) + [style.color_of(steps.stage.name)]
    *plots, last = figure.subplots(1, len(gain.counts) + 1, sharey=True, squeeze=False)[0]

    said = draw_counts(plots, kernels, gain.counts, small, colors)

    speeds = _speeds_for(steps)
    times = speeds.experiment(steps.experiment)
    if all(f"{name}: {label}" in times for label in kernels):
        rates = {label: gain.unit.rate(case, times[f"{name}: {label}"] / 1e3) for label in kernels}
        _draw_bars(last, gain.unit, rates, rounded, colors)
        before, *_, after = rates.values()
        style.headline(figure, f"{gain.idea}: {after / before:.2f}× the speed")
    else:
        style.note_instead(last, "Not recorded yet:\ntiming it takes a GPU.")
        style.headline(figure, gain.idea)
    counted = f"Counts are the emulator's, on {small}. " * bool(gain.counts)
    provenance = speeds.provenance([Contender.of(steps.stage)])
    style.footnote(figure, f"{counted}Speed is on {case}. {provenance}")
    return said


def draw_counts(
    plots: Sequence[Axes],
    kernels: Mapping[str, Contender],
    counts: Sequence[str],
    case: GemmCase,
    colors: list[str],
) -> str:
    """A plot for each count. Returns them as text."""
    said = []
    for axes, count in zip(plots, counts, strict=True):
        with progress(f"Counting {count} ..."):
            values = {label: COUNTERS[count](kernel, case) for label, kernel in kernels.items()}
        _draw_bars(axes, count, values, "{:,}".format, colors)
        said.append(f"{count} " + " → ".join(f"{value:,}" for value in values.values()))
    return "; ".join(said)


def _draw_bars(
    axes: Axes,
    title: str,
    values: Mapping[str, float],
    as_text: Callable[[float], str],
    colors: list[str],
) -> None:
    style.labelled_bars(axes, dict(values), [*map(as_text, values.values())], colors)
    axes.set(title=title, xticks=[], xlim=(0, 1.35 * max(values.values()) or 1))
    axes.spines["bottom"].set_visible(False)
