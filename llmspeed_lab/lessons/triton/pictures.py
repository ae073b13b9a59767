"""The pictures for the lesson on Triton. They come from its record, and need no Triton."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.core.peers import EAGER
from llmspeed_lab.lessons.drawing.shapes import box, canvas, label
from llmspeed_lab.lessons.triton.record import LOOPED, TRITON, Compiled, recorded
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel

_SHOWN_ELEMENTS, _WIDTH = 32, 96
_COLORS = {TRITON: style.OWN_COLOR, LOOPED: "#F7A8C4"}
_ROLES = {
    "ld.global.v4": "loads of 16 bytes",
    "ld.global.b16": "loads of 2 bytes",
    "shfl.sync": "shuffles",
    "bar.sync": "barriers",
}


def triton_layout() -> Panel:
    controls = {"cols": Control("row length", [2048, 2049])}
    return Panel("How Triton deals out a row", _draw_layout, controls, height=3.5)


def triton_softmax() -> Panel:
    return Panel("Softmax in Triton and in CUDA", _draw_softmax, height=4.3)


def triton_configurations() -> Panel:
    return Panel("One Triton source, six configurations", _draw_configurations, height=3.6)


def triton_attention() -> Panel:
    return Panel("Attention in Triton and in CUDA", _draw_attention, height=4.6)


def triton_overheads() -> Panel:
    return Panel("The time of a call from Python", _draw_overheads, height=2.4)


def _draw_layout(figure: Figure, cols: int) -> None:
    compiled, block = recorded().softmax[cols].compiled, 1 << (cols - 1).bit_length()
    axes, unit = canvas(figure, _WIDTH, 27), _WIDTH / block
    label(axes, (0, 1), f"What you write: one tensor of BLOCK = {block:,} values", ha="left")
    box(axes, (0, 2.5), (cols * unit, 3.5), style.FAINT, style.MUTED)
    label(axes, (cols * unit / 2, 4.25), "row")
    if cols < block:
        box(axes, (cols * unit, 2.5), ((block - cols) * unit, 3.5), "white", style.MUTED)
        label(axes, ((cols + block) * unit / 2, 4.25), "masked off", color=style.MUTED)

    run = 32 * compiled.neighbours
    turns = f"{compiled.warps} warps take turns, {run} values at a time"
    label(axes, (0, 9), f"What the compiler makes of it: {turns}", ha="left")
    for number, first in enumerate(range(0, block, run)):
        warp = number % compiled.warps
        box(axes, (first * unit, 10.5), (run * unit, 3.5), style.TINTS[warp % 4], "white", lw=0.3)
        if run * unit > 8:
            label(axes, ((first + run / 2) * unit, 12.25), f"warp {warp}")

    for top, bottom in ((0, 0), (_SHOWN_ELEMENTS * unit, _WIDTH)):
        axes.plot((top, bottom), (14, 19), color=style.MUTED, lw=0.8, clip_on=False)
    cell = _WIDTH / _SHOWN_ELEMENTS
    for element in range(_SHOWN_ELEMENTS):
        lane, place = divmod(element, compiled.neighbours)
        box(axes, (element * cell, 19), (cell, 3.5), style.PALE_BLUE, "white")
        label(axes, ((element + 0.5) * cell, 20.75), str(lane))
        if not place:
            box(
                axes,
                (element * cell, 19),
                (compiled.neighbours * cell, 3.5),
                edge=style.INK,
                zorder=3,
            )
    label(axes, (0, 24.5), f"The lane that holds each of the first {_SHOWN_ELEMENTS}", ha="left")

    counts = ((compiled.instructions[name], role) for name, role in _ROLES.items())
    emitted = ", ".join(f"{count} {role}" for count, role in counts if count)
    style.headline(figure, f"A row of {cols:,}: each thread gets {emitted}")
    style.footnote(figure, f"In bf16, read from the compiler's output. {recorded().provenance}")


def _draw_softmax(figure: Figure) -> None:
    races, axes = recorded().softmax, figure.subplots()
    names = {TRITON: TRITON, LOOPED: LOOPED, "rows/softmax": "rows/softmax", EAGER: "PyTorch"}
    for number, (name, text) in enumerate(names.items()):
        places = [place + 0.2 * (number - 1.5) for place in range(len(races))]
        rates = [race.rates[name] for race in races.values()]
        axes.bar(places, rates, 0.19, color=_color_of(name), label=text)
    spills = (race.compiled.spilled_bytes for race in races.values())
    ticks = (f"{n:,}" + f"\nspills\n{b:,} B" * bool(b) for n, b in zip(races, spills, strict=True))
    axes.set_xticks(range(len(races)), [*ticks])
    axes.set(xlabel="row length", ylabel="TB/s")
    axes.yaxis.grid(True)
    figure.legend(loc="outside right center")

    shares = {cols: race.rates[TRITON] / race.rates["rows/softmax"] for cols, race in races.items()}
    worst = min(shares, key=shares.__getitem__)
    style.headline(
        figure,
        f"Triton's softmax reaches {shares[4096]:.0%} of our CUDA's speed on rows of 4,096, and "
        f"{shares[worst]:.0%} on rows of {worst:,}",
    )
    style.footnote(
        figure,
        "About 2²⁶ values in bf16. TB/s counts one read and one write of each. Spills are those of "
        f"one thread of the first kernel. {recorded().provenance}",
    )


def _draw_configurations(figure: Figure) -> None:
    races, axes = recorded().configurations, figure.subplots()
    rates = {name: race.rates[TRITON] for name, race in races.items()}
    texts = [f"{rounded(r.rates[TRITON])}   ({_needs(r.compiled)})" for r in races.values()]
    style.labelled_bars(axes, rates, texts, _COLORS[TRITON])
    axes.set(xlim=(0, 1.95 * max(rates.values())), xlabel="TFLOP/s")
    slowest, fastest = (rounded(each(rates.values())) for each in (min, max))
    style.headline(figure, f"The same source runs at {slowest} to {fastest} TFLOP/s")
    style.footnote(
        figure,
        "The tile is BLOCK_Q×BLOCK_KV. 64 heads of 4,096 tokens, head_dim 128, fp16, no mask. "
        f"{recorded().provenance}",
    )


def _needs(compiled: Compiled) -> str:
    spills = f", {compiled.spilled_bytes:,} B spilled" * bool(compiled.spilled_bytes)
    return f"{format_bytes(compiled.shared_bytes)} shared, {compiled.registers} registers{spills}"


def _draw_attention(figure: Figure) -> None:
    races = recorded().attention
    names = ("SDPA flash", "attention/flash_mma", TRITON, "SDPA cuDNN", "attention/flash_hopper")
    plots = figure.subplots(2, 2, sharex=True, sharey=True).flat
    for axes, (case, race) in zip(plots, races.items(), strict=True):
        _draw_bars(axes, {name: race.rates[name] for name in names})
        axes.set(title=case, xlabel="TFLOP/s")
        axes.label_outer()

    def against(stage: str) -> str:
        shares = [race.rates[TRITON] / race.rates[f"attention/{stage}"] for race in races.values()]
        return f"{min(shares):.2f}× to {max(shares):.2f}× the speed of {stage}"

    style.headline(figure, f"Triton has {against('flash_mma')},\nand {against('flash_hopper')}")
    style.footnote(
        figure,
        "A batch of 4, 4,096 tokens, heads × head_dim = 2,048, fp16. Triton runs the configuration "
        f"that its autotuner chose. {recorded().provenance}",
    )


def _draw_overheads(figure: Figure) -> None:
    record, axes = recorded(), figure.subplots()
    _draw_bars(axes, record.call_microseconds)
    axes.set_xlabel("µs for each call")
    style.headline(
        figure,
        f"A Triton call takes {rounded(record.call_microseconds[TRITON], 2)} µs of Python, and "
        f"compiling one attention kernel {rounded(record.compile_seconds, 2)} s",
    )
    style.footnote(
        figure,
        "A softmax of one row of 1,024, called in a loop with no CUDA graph, so that the GPU waits "
        f"for the host. {record.provenance}",
    )


def _draw_bars(axes: Axes, values: Mapping[str, float]) -> None:
    colors = [*map(_color_of, values)]
    style.labelled_bars(axes, dict(values), [*map(rounded, values.values())], colors)


def _color_of(name: str) -> str:
    stage = name.replace("lab.", "rows/")
    return style.color_of(stage) if "/" in stage else _COLORS.get(name, style.PEER_COLOR)


PICTURES = {
    each.__name__: each
    for each in (
        triton_layout,
        triton_softmax,
        triton_configurations,
        triton_attention,
        triton_overheads,
    )
}
