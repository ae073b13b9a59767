"""Pictures for 01_measuring: four ways to get a timing wrong, and the roofline."""

import statistics

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import Speeds, speeds_for
from llmspeed_lab.core.registry import stage
from llmspeed_lab.families.gemm import CUBLAS, LLAMA_LAYERS, GemmCase
from llmspeed_lab.lessons.drawing.shapes import arrow, box, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.roofline import draw_roofs

# The sketch of one call, along a time axis that is not to scale.
CALL_START, CALL_END, KERNEL_END = 0, 14, 96
CLOCKS = {
    "host clock": (CALL_START, CALL_END, style.RED),
    "host clock, synchronised": (CALL_START, KERNEL_END + 2, style.BLUE),
    "CUDA events": (CALL_END, KERNEL_END, style.GREEN),
}

WIDTH = 4096  # of the linear layer on the roofline
TOKENS = (1, 4, 16, 64, 128, 256, 1024, 4096)
MEASURED_LAYERS = [case for case in LLAMA_LAYERS if case.n == case.k == WIDTH]


def asynchrony() -> Panel:
    return Panel("One call by three clocks", _draw_asynchrony, height=3.4)


def warm_up() -> Panel:
    return Panel("The first calls of a process", _draw_warm_up, height=3.3)


def warm_cache() -> Panel:
    return Panel("A warm L2 and a cold one", _draw_warm_cache, height=3.4)


def zeros_as_inputs() -> Panel:
    return Panel("Zeros against random inputs", _draw_zeros, height=2.2)


def roofline() -> Panel:
    tokens = Control("tokens", TOKENS, slider=True)
    return Panel("A linear layer on the roofline", _draw_roofline, {"tokens": tokens}, height=4.6)


def _draw_asynchrony(figure: Figure) -> None:
    speeds = speeds_for()
    times = speeds.experiment("asynchrony_ms")
    axes = figure.subplots()
    rows = ["Python", "GPU", *CLOCKS]
    axes.set(xlim=(-1, 112), ylim=(len(rows) - 0.5, -0.5), xticks=[])
    axes.set_yticks(range(len(rows)), rows, size=10)
    axes.set_xlabel("time →  (not to scale)")
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)

    _span(axes, 0, CALL_START, CALL_END, "launches", style.PALE_ORANGE)
    _span(axes, 0, CALL_END, KERNEL_END + 2, "is free to go on, or waits in synchronize()", "white")
    _span(axes, 1, CALL_END, KERNEL_END, "runs the kernel", style.PALE_GREEN)
    for row, (clock, (start, end, color)) in enumerate(CLOCKS.items(), start=2):
        arrow(axes, (start, row), (end, row), color, arrowstyle="|-|", mutation_scale=5, lw=2)
        label(axes, (end + 1.5, row), f"{rounded(times[clock])} ms", ha="left", weight="bold")

    share = times["host clock"] / times["CUDA events"]
    style.headline(figure, f"A clock that does not wait sees {share:.1%} of the kernel's time")
    style.footnote(figure, f"lab.gemm on 4096x4096x4096 fp32. {speeds.provenance()}")


def _span(axes: Axes, row: int, start: float, end: float, text: str, fill: str) -> None:
    box(axes, (start, row - 0.35), (end - start, 0.7), fill, style.MUTED)
    label(axes, ((start + end) / 2, row), text)


def _draw_warm_up(figure: Figure) -> None:
    speeds = speeds_for()
    calls = speeds.experiment("first_calls_ms")
    first, *later = calls.values()
    settled = statistics.median(later)
    axes = figure.subplots()
    bars = axes.bar(list(calls), [first, *later], color=[style.RED] + [style.BLUE] * len(later))
    axes.bar_label(bars, [rounded(ms) for ms in calls.values()], padding=2, size=9)
    style.log_axis(axes, "ms (logarithmic)")
    axes.set_ylim(min(later) / 4, first * 4)
    style.headline(figure, f"The first call takes {rounded(first / settled)}× as long as the rest")
    style.footnote(
        figure,
        "lab.flash_attention in a new process, with its kernel already compiled, by a synchronised "
        f"host clock. {speeds.provenance()}",
    )


def _draw_warm_cache(figure: Figure) -> None:
    speeds = speeds_for()
    rates = speeds.experiment("warm_cache_tb_per_s")
    sketch, bars = figure.subplots(1, 2)
    _sketch_memories(sketch)
    texts = [rounded(rate) for rate in rates.values()]
    style.labelled_bars(bars, rates, texts, [style.RED, style.BLUE])
    bars.set(xlabel="TB/s at which the layer seems to read")
    bandwidth = speeds.experiment("ceilings")["memory TB/s"]
    bars.axvline(bandwidth, color=style.INK, ls="--", lw=1)
    label(bars, (bandwidth, 0.5), "peak bandwidth ", ha="right", size=8.5)
    gain = rates["same inputs"] / rates["rotating inputs"]
    style.headline(figure, f"On the same inputs, the same call seems {rounded(gain)}× as fast")
    style.footnote(
        figure,
        f"cuBLAS, 16 rows times an FP16 weight a third the size of L2. {speeds.provenance()}",
    )


def _sketch_memories(axes: Axes) -> None:
    axes.set(xlim=(0, 100), ylim=(100, 0))
    axes.set_axis_off()
    levels = (
        ("cores", 0, 60),
        ("L2 cache: megabytes", 40, 76),
        ("global memory: gigabytes", 80, 96),
    )
    for name, top, width in levels:
        box(axes, (50 - width / 2, top), (width, 18), style.FAINT, style.MUTED)
        label(axes, (50, top + 9), name)
    arrow(axes, (24, 40), (24, 18), style.RED, lw=2.5)
    label(axes, (27, 29), "same inputs", ha="left", color=style.RED)
    arrow(axes, (76, 80), (76, 18), style.BLUE, lw=2.5)
    label(axes, (73, 69), "rotating inputs", ha="right", color=style.BLUE)


def _draw_zeros(figure: Figure) -> None:
    speeds = speeds_for()
    rates = speeds.experiment("zeros_tflops")
    axes = figure.subplots()
    texts = [rounded(rate) for rate in rates.values()]
    style.labelled_bars(axes, rates, texts, [style.RED, style.BLUE])
    axes.set_xlabel("TFLOP/s")
    gain = rates["zeros"] / rates["random normal"]
    style.headline(figure, f"On zeros, the same instructions run {rounded(gain)}× as fast")
    style.footnote(
        figure, f"cuBLAS on 4096x4096x4096 fp16, for 0.3 s without a pause. {speeds.provenance()}"
    )


def _draw_roofline(figure: Figure, tokens: int) -> None:
    # cuBLAS is timed as the peer of a stage.
    rival = Contender.of(stage("gemm/mma"))
    speeds = speeds_for(MEASURED_LAYERS[0], rival)
    ceilings = speeds.experiment("ceilings")
    layer = GemmCase(tokens, WIDTH, WIDTH, "bf16", linear=True)
    reading_us = layer.least_bytes / ceilings["memory TB/s"] / 1e6
    computing_us = layer.flops / ceilings["tensor cores TFLOP/s"] / 1e6
    best = layer.flops / max(reading_us, computing_us) / 1e6

    roof, bars = figure.subplots(1, 2, width_ratios=(3, 1))
    draw_roofs(roof, ceilings)
    roof.axvline(_intensity(layer), color=style.ORANGE, ls=":")
    roof.plot(_intensity(layer), best, "o", ms=12, color=style.ORANGE, label="this layer, at best")
    _mark_cublas(roof, speeds, rival)
    roof.legend(loc="upper left", frameon=True, framealpha=1)
    _draw_least_times(bars, {"memory": reading_us, "arithmetic": computing_us})

    limit = "memory" if reading_us > computing_us else "arithmetic"
    style.headline(
        figure,
        f"At M = {tokens:,}, the intensity is {_intensity(layer):,.1f} and the layer is "
        f"bound by {limit}: {rounded(best)} TFLOP/s at best",
    )
    style.footnote(
        figure, f"M tokens times a {WIDTH}×{WIDTH} weight, in bf16. {speeds.provenance()}"
    )


def _intensity(case: GemmCase) -> float:
    return case.flops / case.least_bytes


def _mark_cublas(axes: Axes, speeds: Speeds, rival: Contender) -> None:
    timed = [each for case in MEASURED_LAYERS for each in speeds.measure(case, [rival]).values()]
    intensities = [each.case.flops / each.case.least_bytes for each in timed]
    rates = [each.peer_tflops(CUBLAS) for each in timed]
    sizes = ", ".join(str(m) for m in sorted(case.m for case in MEASURED_LAYERS))
    axes.plot(intensities, rates, "o", ms=4.5, color=style.INK, label=f"cuBLAS at M = {sizes}")


def _draw_least_times(axes: Axes, times: dict[str, float]) -> None:
    colors = [style.ORANGE if us == max(times.values()) else style.FAINT for us in times.values()]
    bars = axes.bar(list(times), list(times.values()), color=colors)
    axes.bar_label(bars, [rounded(us) for us in times.values()], padding=2, size=9)
    axes.set(title="The longer one decides", ylabel="least time, µs")
    axes.margins(y=0.1)


PICTURES = {
    "asynchrony": asynchrony,
    "warm_up": warm_up,
    "warm_cache": warm_cache,
    "zeros_as_inputs": zeros_as_inputs,
    "roofline": roofline,
}
