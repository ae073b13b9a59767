"""Lesson 50: a block in the register file, the steps of occupancy, and what each stage fills."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.jit.occupancy import (
    MAX_REGISTERS,
    PARTITIONS,
    REGISTER_FILE,
    WARP_SIZE,
    check_launch,
    warp_registers,
    warps_in,
)
from llmspeed_lab.jit.resources import Usage
from llmspeed_lab.jit.target import ARCHITECTURES
from llmspeed_lab.lessons.drawing.shapes import box, label
from llmspeed_lab.measure.resources import Report, report_for
from llmspeed_lab.multiples import ceil_div
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

GPUS = {"H100": 90, "T4": 75, "RTX 3090": 86, "RTX 5090": 120}
QUARTER = REGISTER_FILE // PARTITIONS
ROW_HEIGHT = 0.72


def register_file() -> Panel:
    controls = {
        "registers": Control("registers", (32, 56, 64, 65, 66, 72, 96), default=66, slider=True),
        "threads": Control("threads", (256, 512, 896, 928, 992, 1024), default=1024, slider=True),
    }
    return Panel("One block in the register file", _draw_register_file, controls, height=3.3)


def _draw_register_file(figure: Figure, registers: int, threads: int) -> None:
    axes = figure.subplots()
    given, needed = warp_registers(registers), registers * WARP_SIZE
    for partition in range(PARTITIONS):
        box(axes, (0, partition - ROW_HEIGHT / 2), (QUARTER, ROW_HEIGHT), style.FAINT)
    homeless = 0
    for warp in range(warps_in(threads)):
        place, partition = divmod(warp, PARTITIONS)
        corner, fits = (place * given, partition - ROW_HEIGHT / 2), (place + 1) * given <= QUARTER
        homeless += not fits
        box(axes, corner, (given, ROW_HEIGHT), style.ORANGE)
        box(axes, corner, (needed, ROW_HEIGHT), style.PALE_BLUE if fits else style.PALE_RED)
        box(axes, corner, (given, ROW_HEIGHT), edge=style.BLUE if fits else style.RED)
        label(axes, (corner[0] + needed / 2, partition), str(warp))
    axes.axvline(QUARTER, color=style.INK, lw=1.5)
    longest = ceil_div(warps_in(threads), PARTITIONS) * given
    axes.set(xlim=(0, max(longest, 1.15 * QUARTER) * 1.01), ylim=(PARTITIONS - 0.5, -0.5))
    axes.set_yticks(range(PARTITIONS), [f"partition {each}" for each in range(PARTITIONS)])
    ticks = range(0, QUARTER + 1, QUARTER // 4)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.set_xlabel("registers")

    verdict = f"no room for {homeless} of its" if homeless else "room for all its"
    style.headline(
        figure,
        f"{threads:,} threads with {registers} registers each: {verdict} {warps_in(threads)} warps",
    )
    style.footnote(
        figure,
        f"Each box is a warp, which needs {needed:,} registers and is given {given:,}. "
        "Orange is lost to rounding. The black line is the partition's size.",
    )


def occupancy_steps() -> Panel:
    controls = {
        "gpu": Control("GPU", list(GPUS)),
        "threads": Control("threads", (32, 128, 256, 512, 1024), default=256, slider=True),
    }
    return Panel("Occupancy against registers and shared memory", _draw_steps, controls, height=3.3)


def _draw_steps(figure: Figure, gpu: str, threads: int) -> None:
    arch = GPUS[gpu]
    left, right = figure.subplots(1, 2, sharey=True)
    counts = range(16, MAX_REGISTERS + 1)
    _staircase(left, counts, [check_launch(n, threads, 0, arch).occupancy for n in counts])
    left.set(xlabel="registers per thread, with no shared memory", ylabel="occupancy")
    left.set_xticks([32, 64, 96, 128, 168, MAX_REGISTERS])

    sizes = range(max(each.shared_kb for each in ARCHITECTURES.values()) + 12)
    _staircase(right, sizes, [check_launch(0, threads, kb * 1024, arch).occupancy for kb in sizes])
    right.set_xlabel("KB of shared memory per block, with few registers")
    style.headline(figure, f"Blocks of {threads:,} threads on the {gpu} (sm_{arch})")


def _staircase(axes: Axes, steps: range, occupancies: list[float]) -> None:
    axes.fill_between(steps, occupancies, step="pre", color=style.PALE_BLUE)
    axes.step(steps, occupancies, where="pre", color=style.BLUE)
    if 0 in occupancies:
        edge = steps[occupancies.index(0) - 1]
        axes.axvspan(edge, steps[-1], color=style.PALE_RED)
        label(axes, ((edge + steps[-1]) / 2, 0.55), "cannot launch", rotation=90, size=9)
    axes.set(xlim=(steps[0], steps[-1]), ylim=(0, 1.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.grid(True)


def stage_occupancy() -> Panel:
    controls = {"gpu": Control("GPU", list(GPUS))}
    return Panel("Each stage's resources and occupancy", _draw_stages, controls, height=6.2)


def tightest_launch(report: Report) -> Usage:
    """A source may also hold kernels that its usual tuning never launches."""
    launched = (usage for usage in report.usages if usage.threads)
    return min(launched, key=lambda usage: usage.check(report.arch).occupancy)


def _draw_stages(figure: Figure, gpu: str) -> None:
    arch = GPUS[gpu]
    reports = [report_for(stage, arch) for stage in cuda_stages(arch)]
    usages = {report.name: tightest_launch(report) for report in reports}
    columns: dict[str, list[float]] = {
        "registers per thread": [usage.resources.registers for usage in usages.values()],
        "KB of shared memory per block": [usage.shared_bytes / 1024 for usage in usages.values()],
        "occupancy, %": [100 * usage.check(arch).occupancy for usage in usages.values()],
    }
    colors = [style.color_of(name) for name in usages]
    charts = figure.subplots(1, len(columns), sharey=True)
    for axes, (title, values) in zip(charts, columns.items(), strict=True):
        labels = [f"{value:.0f}" for value in values]
        style.labelled_bars(axes, dict(zip(usages, values, strict=True)), labels, colors)
        axes.set_xlabel(title)
    style.headline(figure, f"The stages on the {gpu} (sm_{arch})")
    stale = ", ".join(report.name for report in reports if report.stale)
    style.footnote(
        figure,
        "Tuned for a large problem, in FP16 where it takes that. "
        "Of several kernels, the one with the lowest occupancy. "
        f"Figures of {reports[0].compiler}." + (f" STALE: {stale}." if stale else ""),
    )


PICTURES = {
    "register_file": register_file,
    "occupancy_steps": occupancy_steps,
    "stage_occupancy": stage_occupancy,
}
