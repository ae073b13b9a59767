"""The three panels, for a lesson whose subject is a mask and not a stage."""

from dataclasses import replace

import torch
from matplotlib.figure import Figure
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds
from llmspeed_lab.core.registry import family, stage
from llmspeed_lab.families.attention import FLEX, AttentionCase
from llmspeed_lab.lessons.attention_masks.traces import loaded_bytes
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.memory import peak_memory
from llmspeed_lab.units import format_bytes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.correctness_panel import correctness
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.roofline import draw_roofs

LENGTHS = (128, 256, 512, 768)
RACES = {
    "forward": ("attention/flash_hopper", "masked_attention"),
    "forward and backward": ("attention/backward", "masked_training"),
}


def _checked_case(
    length: int, window: int, dtype: str, capped: bool, packed: bool
) -> AttentionCase:
    case = AttentionCase(1, 2, length, 64, dtype, causal=True, window=window)
    return replace(case, softcap=50 * capped, documents=(70, 1, 33) if packed else ())


def masks_correctness() -> Panel:
    attention = family("attention")
    checks = replace(
        attention.checks,
        label="length×window",
        shapes=[(200, 64), (200, 65), (200, 1), (150, 1000)],
        case=_checked_case,
        switches={"capped": "soft cap", "packed": "packed"},
    )
    return correctness("attention/flash_mma", family=replace(attention, checks=checks))


def masks_memory() -> Panel:
    controls = {"window": Control("window", (64, 128), slider=True)}
    return Panel("Memory under a window", _draw_memory, controls, height=4.1)


def _with_a_table(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, window: int) -> torch.Tensor:
    table = torch.ones(q.size(2), k.size(2), dtype=torch.bool).tril_().triu_(1 - window)
    return scaled_dot_product_attention(q, k, v, table)


def _draw_memory(figure: Figure, window: int) -> None:
    left, right = figure.subplots(1, 2)
    ours = stage("attention/flash_mma")
    color, name = style.color_of(ours.name), f"a window of {window}"
    cases = [AttentionCase(1, 1, length, 64, causal=True, window=window) for length in LENGTHS]

    inputs = [case.make_inputs("cpu") for case in cases]
    tables = [peak_memory(_with_a_table, *each, window) for each in inputs]
    peaks = [peak_memory(case.bind(ours), *x) for case, x in zip(cases, inputs, strict=True)]
    left.plot(LENGTHS, tables, "o--", color=style.INK, label="SDPA, with the mask as a table")
    left.plot(LENGTHS, peaks, "o-", color=color, label=name)
    left.set_title("Peak allocation")

    windowed = [loaded_bytes(case) for case in cases]
    causal = [loaded_bytes(replace(case, window=LENGTHS[-1])) for case in cases]
    right.plot(LENGTHS, causal, "o-", color=style.BASELINE_COLOR, label="causal")
    right.plot(LENGTHS, windowed, "o-", color=color, label=name)
    least = [case.input_bytes for case in cases]
    right.plot(LENGTHS, least, ":", color=style.MUTED, label="q, k and v, once")
    right.set_title("Bytes loaded")
    for axes in (left, right):
        style.size_axis(axes, LENGTHS, "sequence length")
        style.bytes_axis(axes, "")
        axes.legend()
    style.headline(
        figure,
        f"At {LENGTHS[-1]} tokens, {name} loads {format_bytes(windowed[-1])} where the causal "
        f"mask loads {format_bytes(causal[-1])}",
    )
    style.footnote(
        figure,
        f"{ours.name} on one head of 64, in FP16. Allocation is measured on the CPU, besides the "
        "inputs. Loads are counted by the emulator, with tiles of 64×64 and before any cache.",
    )


def masks_speedup() -> Panel:
    controls = {"passes": Control("passes", list(RACES))}
    return Panel("Speed against FlexAttention", _draw_speed, controls, height=4.6)


def _draw_speed(figure: Figure, passes: str) -> None:
    """Always from the record, since compiling FlexAttention for every mask takes minutes."""
    name, suite = RACES[passes]
    contender, speeds = Contender.of(stage(name)), RecordedSpeeds(recorded())
    cases = family(stage(name).family).suites[suite].cases
    found = [each for case in cases for each in speeds.measure(case, [contender]).values()]
    if not (found := [each for each in found if FLEX in each.peer_ms]):
        style.note_instead(figure.subplots(), "These masks are not recorded yet.")
        return

    left, right = figure.subplots(1, 2, width_ratios=(5, 4))
    color, rows = style.color_of(name), torch.arange(len(found))
    shape, _, _ = str(cases[0]).partition(", ")
    masks = [str(each.case).partition(", ")[2].replace("of ", "of\n") for each in found]
    speedups = [each.speedup_over(FLEX) for each in found]
    bars = left.barh(rows - 0.2, [each.tflops for each in found], 0.4, color=color, label=name)
    left.bar_label(bars, [f"{speedup:.1f}×" for speedup in speedups], padding=3, fontsize=9)
    theirs = [each.peer_tflops(FLEX) for each in found]
    left.barh(rows + 0.2, theirs, 0.4, color=style.PEER_COLOR, label=FLEX)
    left.set_yticks(rows, masks)
    left.set(xlabel="TFLOP/s, counting only unmasked pairs", ylim=(len(found) - 0.4, -0.6))
    left.margins(x=0.15)
    left.legend(ncols=2, loc="lower left", bbox_to_anchor=(-0.35, 1))

    draw_roofs(right, speeds.experiment("ceilings"))
    windows = [each for each in found if getattr(each.case, "window", 0)]
    points = [(each.case.flops / each.case.least_bytes, each.tflops) for each in windows]
    right.plot(*zip(*points, strict=True), "o-", color=color)
    right.set(xlim=(2, 5000), ylim=(10, None), title="The windows, from narrow to wide")
    style.headline(
        figure, f"From {min(speedups):.1f} to {max(speedups):.1f} times as fast as {FLEX}, {passes}"
    )
    style.footnote(
        figure,
        f"{shape}. {FLEX} is compiled, and its block mask is made outside the timing. The roofline "
        f"counts each tensor once. {speeds.provenance([contender])}",
    )
