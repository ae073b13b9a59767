"""Pictures for weights/mma: time against tokens, a register's bits, and who holds which weight."""

import struct

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.registry import family, stage
from llmspeed_lab.families.weights import DENSE
from llmspeed_lab.lessons.drawing.shapes import box, canvas, grid, label
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.units import rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

BEFORE = "weights/blocks"
WORD, SCALE = 0x7C5B_E0A3, 0.25  # eight codes, and their d
MASK, MAGIC = 0x000F_000F, 0x6400_6400
STEP, GROUP = 128, 32


def cuda_cores_by_tokens() -> Panel:
    return Panel("More tokens on CUDA cores", _draw_by_tokens, height=3.6)


def unpacking_bits() -> Panel:
    pair = Control("pair", (0, 1, 2, 3), 1)
    return Panel("Two codes become two FP16 numbers", _draw_bits, {"pair": pair}, height=3.7)


def fragment_columns() -> Panel:
    mma = Control("mma of the step", (0, 1, 7), 1)
    return Panel("Which lane holds which weight", _draw_columns, {"mma": mma}, height=3.3)


def _draw_by_tokens(figure: Figure) -> None:
    before, axes = Contender.of(stage(BEFORE)), figure.subplots()
    quantized = family(stage(BEFORE).family)
    cases = {tokens: quantized.case(size=tokens) for tokens in quantized.sizes.values}
    speeds = speeds_for(quantized.headline, before)
    fields = {tokens: speeds.measure(case, [before]) for tokens, case in cases.items()}
    found = {tokens: field[before] for tokens, field in fields.items() if field}
    style.footnote(figure, f"{speeds.provenance([before])} At the right is {quantized.headline}.")
    if not found:
        style.note_instead(axes, speeds.why_untimed)
        return
    ours = {tokens: 1e3 * each.ms for tokens, each in found.items()}
    dense = {tokens: 1e3 * m.peer_ms[DENSE] for tokens, m in found.items() if DENSE in m.peer_ms}
    bandwidth = speeds.experiment("ceilings")["memory TB/s"]
    least = [cases[tokens].least_bytes / bandwidth / 1e6 for tokens in found]
    axes.plot(
        list(ours), list(ours.values()), "o-", lw=2, color=style.color_of(BEFORE), label=BEFORE
    )
    axes.plot(list(dense), list(dense.values()), "--", color=style.INK, label=DENSE)
    axes.plot(list(found), least, color=style.RED, lw=1, label="just moving the bytes")
    axes.set(xlabel="tokens, M", ylabel="µs", xticks=list(found), ylim=(0, None))
    axes.yaxis.grid(True)
    figure.legend(loc="outside right center")
    first, last = min(ours), max(ours)
    growth = rounded(ours[last] / ours[first])
    style.headline(figure, f"The same weights, but {last} tokens take {growth}× as long as {first}")


def unpacking_steps(pair: int) -> list[int]:
    """The register at the start, and after each of the four instructions."""
    shifted = WORD >> 4 * pair
    raised = shifted & MASK | MAGIC
    centred = [value - 1032 for value in halves_of(raised)]
    return [WORD, shifted, raised, _word_of(centred), _word_of([SCALE * x for x in centred])]


def halves_of(word: int) -> tuple[float, ...]:
    """The high FP16 number, and the low one."""
    return struct.unpack(">2e", word.to_bytes(4))


def _word_of(halves: list[float]) -> int:
    return int.from_bytes(struct.pack(">2e", *halves))


def _draw_bits(figure: Figure, pair: int) -> None:
    axes, steps = canvas(figure, 100, 33), unpacking_steps(pair)
    names = (
        "eight codes",
        f"shift right by {4 * pair}",
        "lop3: mask, and OR 1024",
        "hsub2: − 1032",
        f"hfma2: × {SCALE}, + 0",
    )
    for row, (name, word) in enumerate(zip(names, steps, strict=True)):
        top = 6.6 * row
        label(axes, (0, top + 1.6), name, ha="left")
        for half, (left, fill) in enumerate(((23, style.PALE_GREEN), (62, style.PALE_BLUE))):
            bits = f"{word:032b}"[16 * half :][:16]
            code_at = 12 - 4 * pair * (row == 0)
            if row < 3:
                box(axes, (left + 2.35 * code_at, top), (4 * 2.35, 3), fill)
            else:
                box(axes, (left, top), (16 * 2.35, 3), fill)
            if row == 2:
                box(axes, (left, top), (6 * 2.35, 3), style.PALE_ORANGE)
            grid(axes, (left, top), 1, 4, (4 * 2.35, 3))
            for place, bit in enumerate(bits):
                label(axes, (left + 2.35 * (place + 0.5), top + 1.65), bit, family="monospace")
            if row < 2:
                code = int(bits[code_at : code_at + 4], 2)
                label(axes, (left + 2.35 * (code_at + 2), top + 4.4), f"code {code}", size=8.5)
            else:
                text = f"as FP16: {halves_of(word)[half]:g}"
                label(axes, (left + 2.35 * 8, top + 4.4), text, size=8.5)
    style.headline(figure, "Four instructions turn two codes into two weights, with no conversion")
    style.footnote(
        figure,
        f"One 32-bit register, as its two halves. The block is Q4_0 with d = {SCALE}. Orange is "
        "the sign and exponent of 1024, at which the last bit of an FP16 number is worth 1.",
    )


def columns_of(lane: int, mma: int, *, in_order: bool) -> list[int]:
    """The four columns of a step that this lane of four gives to one mma."""
    if in_order:
        return [16 * mma + 2 * lane + i for i in (0, 1, 8, 9)]
    return [GROUP * lane + 4 * mma + i for i in range(4)]


def _draw_columns(figure: Figure, mma: int) -> None:
    axes = canvas(figure, STEP, 36)
    _draw_row(axes, 4, mma, "In mma's own order: 16 scattered pairs, under 4 scales", True)
    _draw_row(axes, 22, mma, "In the kernel's: one group, so one load and one scale", False)
    style.headline(figure, "128 columns of one row of W, and what each of its four lanes holds")
    style.footnote(
        figure,
        f"A colour is a lane. The strong cells are the 16 columns that go into mma {mma} of the "
        "step's eight. x is read in the same order, so the sum has the same terms.",
    )


def _draw_row(axes: Axes, top: float, mma: int, title: str, in_order: bool) -> None:
    label(axes, (0, top - 2.2), title, ha="left", size=10.5)
    for lane in range(4):
        for each in range(STEP // 16):
            fill = (style.COLORS if each == mma else style.TINTS)[lane]
            for column in columns_of(lane, each, in_order=in_order):
                box(axes, (column, top), (1, 6), fill)
    for group in range(STEP // GROUP):
        box(axes, (GROUP * group, top), (GROUP, 6), edge=style.INK, zorder=3)
        text = f"group {group}" + f": lane {group}" * (not in_order)
        label(axes, (GROUP * (group + 0.5), top + 8.3), text, color=style.MUTED)


PICTURES = {
    "cuda_cores_by_tokens": cuda_cores_by_tokens,
    "unpacking_bits": unpacking_bits,
    "fragment_columns": fragment_columns,
}
