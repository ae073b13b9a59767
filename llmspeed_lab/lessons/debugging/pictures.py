"""Pictures for 51_debugging: where an error surfaces, what hides one, and the recorded profiles."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.nsight import STALLS
from llmspeed_lab.bench.profiles import NOT_RECORDED, recorded_profiles
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.lessons.drawing.shapes import arrow, box, canvas, label
from llmspeed_lab.lessons.drawing.timeline import bar, time_axes
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

# A model program: each call, and how long its kernel runs. The last has none, and only waits.
CALLS = {"x @ w": 5.0, "embed": 3.0, "relu": 2.0, "sum": 2.0, "item()": 0.0}
FAULTY_CALL = "embed"
LAUNCH_TIME = 1.2

# The figure, its title, and the percentage that the rule of thumb asks for.
RULES = {
    "occupancy": ("Occupancy", 60),
    "l2_hit_rate": ("L2 hit rate", 60),
    "memory_throughput": ("Memory", 70),
    "compute_throughput": ("Compute", 70),
    "tensor_core_use": ("Tensor cores", None),
}
SHOWN_STALLS = 6
_SLOWEST = "gemm/naive"


def late_error() -> Panel:
    blocking = Control("CUDA_LAUNCH_BLOCKING", (0, 1))
    return Panel("Where an error surfaces", _draw_late_error, {"blocking": blocking}, height=2.5)


def hidden_overrun() -> Panel:
    return Panel("What the sanitizer sees of a tensor", _draw_hidden_overrun, height=2.9)


def rules_of_thumb() -> Panel:
    height = 1.2 + 0.19 * len(cuda_stages())
    return Panel("The stages against the rules of thumb", _draw_rules, height=height)


def stalls() -> Panel:
    recorded = recorded_profiles()
    names = [each.job.stage for each in recorded.stages] if recorded else [_SLOWEST]
    stage = Control("stage", names, _SLOWEST if _SLOWEST in names else names[0])
    return Panel("Stall reasons", _draw_stalls, {"stage": stage}, height=3.3)


def _draw_late_error(figure: Figure, blocking: int) -> None:
    axes = figure.subplots()
    python, gpu, fault = 0.0, 0.0, None
    for call, duration in CALLS.items():
        start, python = python, python + LAUNCH_TIME
        if duration and fault is None:
            begin = max(python, gpu)
            gpu = begin + duration
            fault = gpu if call == FAULTY_CALL else None
            look = (style.PALE_RED, style.RED) if fault else (style.PALE_GREEN, style.GREEN)
            bar(axes, 1, (begin, gpu), f"{call}: bad address" if fault else call, *look)
        waits = blocking or not duration
        python = max(python, gpu) if waits else python
        if waits and fault:
            bar(axes, 0, (start, python), f"{call} waits, and raises", style.PALE_RED, style.RED)
            arrow(axes, (fault + 0.15, 1), (fault + 0.15, 0), style.RED)
            break
        text = f"{call} waits" if waits else call
        bar(axes, 0, (start, python), text, style.PALE_BLUE, style.BLUE)
    time_axes(axes, ["Python", "GPU"], python + 1)
    blamed = "the faulty call" if call == FAULTY_CALL else "which has no bug"
    style.headline(figure, f"The traceback points at {call}, {blamed}")
    style.footnote(figure, "A model, not a measurement. Kernels queued behind the fault never run.")


def _draw_hidden_overrun(figure: Figure) -> None:
    axes = canvas(figure, 100, 24)
    tensors = {"table": 2, "ids": 30, "out": 58}
    rows = {
        "PyTorch's caching allocator: one cudaMalloc, cut into tensors": (4, True),
        "PYTORCH_NO_CUDA_MEMORY_CACHING=1: one cudaMalloc each": (16, False),
    }
    for title, (y, cached) in rows.items():
        label(axes, (2, y - 2), title, ha="left")
        if cached:
            box(axes, (2, y), (96, 4), edge=style.INK, lw=2, zorder=2)
        for name, x in tensors.items():
            box(axes, (x, y), (20, 4), style.PALE_BLUE, style.INK, lw=0.5 if cached else 2)
            label(axes, (x + 10, y + 2), name)
        box(axes, (22.3, y + 0.3), (1.5, 3.4), style.RED)
        verdict = "inside an allocation: allowed" if cached else "outside every one: reported"
        label(axes, (22.3, y + 5.6), f"table[100] is {verdict}", ha="left", color=style.RED)
    style.headline(figure, "The sanitizer knows allocations (thick frames), and not tensors")


def _draw_rules(figure: Figure) -> None:
    recorded = recorded_profiles()
    if recorded is None:
        return style.note_instead(figure.subplots(), NOT_RECORDED)
    kernels = {each.job.stage: each.longest_kernel for each in recorded.stages}
    columns = figure.subplots(1, len(RULES), sharey=True)
    for axes, (name, (title, rule)) in zip(columns, RULES.items(), strict=True):
        _draw_rule(axes, {stage: each.figures[name] for stage, each in kernels.items()}, rule)
        axes.set_title(f"{title}, %")
    style.headline(figure, "Pale bars fall short of the rule of thumb, which is the dashed line")
    style.footnote(
        figure,
        "Memory and compute are the throughput of the busiest unit of each kind. A stage with "
        "several kernels shows its longest. A hit rate is made of counts from separate runs, so it "
        f"is inexact, and is capped at 100. {recorded.provenance()}",
    )


def _draw_rule(axes: Axes, values: dict[str, float | None], rule: int | None) -> None:
    labels = ["n/a" if value is None else f"{value:.0f}" for value in values.values()]
    lengths = {stage: value or 0 for stage, value in values.items()}
    style.labelled_bars(axes, lengths, labels, [style.color_of(stage) for stage in values])
    axes.set(xlim=(0, 125), xticks=(0, 50, 100))
    if rule:
        axes.axvline(rule, color=style.MUTED, ls="--", lw=0.8, zorder=0)
        for patch, length in zip(axes.patches, lengths.values(), strict=True):
            patch.set_alpha(1 if length > rule else 0.35)


def _draw_stalls(figure: Figure, stage: str) -> None:
    axes, recorded = figure.subplots(), recorded_profiles()
    known = recorded.stages if recorded else []
    profile = next((each for each in known if each.job.stage == stage), None)
    if recorded is None or profile is None:
        return style.note_instead(axes, NOT_RECORDED)
    kernel = profile.longest_kernel
    main = list(kernel.stalls.items())[:SHOWN_STALLS]
    shares = {f"{STALLS[reason]} ({reason})": share for reason, share in main}
    labels = [f"{rounded(share, 2)}%" for share in shares.values()]
    style.labelled_bars(axes, shares, labels, style.color_of(stage))
    axes.set(xlim=(0, 108), xlabel="share of a warp's time, %")
    style.headline(figure, f"What a warp of {kernel.kernel} waits for, on {profile.job.case}")
    style.footnote(figure, recorded.provenance())


PICTURES = {
    "late_error": late_error,
    "hidden_overrun": hidden_overrun,
    "rules_of_thumb": rules_of_thumb,
    "stalls": stalls,
}
