"""Pictures for 00_start_here: where a model's arithmetic goes, and the two ways to run a kernel."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.families.attention import AttentionCase
from llmspeed_lab.families.gemm import LLAMA_LAYERS
from llmspeed_lab.lessons.drawing.shapes import Point, arrow, box, canvas, label
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Panel

PROMPT_LENGTHS = (512, 2048, 8192, 32768, 131072)
HEADS, HEAD_DIM = 32, 128  # of Llama 3.1 8B
WEIGHTS_PER_LAYER = sum(case.n * case.k for case in LLAMA_LAYERS if case.m == 4096)

CARD_WIDTH, CARD_HEIGHT = 21, 11


def layer_arithmetic() -> Panel:
    return Panel("Where a layer's arithmetic goes", _draw_layer_arithmetic, height=3.0)


def two_targets() -> Panel:
    return Panel("One source, two targets", _draw_two_targets, height=2.9)


def _draw_layer_arithmetic(figure: Figure) -> None:
    axes = figure.subplots()
    lengths = [f"{length:,}" for length in PROMPT_LENGTHS]
    attention = [100 * _attention_share(length) for length in PROMPT_LENGTHS]
    products = [100 - share for share in attention]
    for name, shares, left, color in (
        ("linear layers", products, 0, style.BLUE),
        ("attention", attention, products, style.ORANGE),
    ):
        axes.barh(lengths, shares, left=left, color=color, height=0.7, label=name)
    for row, share in enumerate(attention):
        axes.text(101, row, f"{share:.0f}% attention", va="center", size=9)
    axes.set(xlim=(0, 100), xlabel="share of the layer's arithmetic, %", ylabel="prompt tokens")
    axes.yaxis.set_inverted(True)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    style.headline(figure, "Linear layers dominate short prompts, and attention long ones")
    style.footnote(
        figure,
        "Counted from the shapes of one Llama 3.1 8B layer, with a causal mask. Norms and "
        "activations do little arithmetic, and are left out.",
    )


def _attention_share(length: int) -> float:
    attention = AttentionCase(1, HEADS, length, HEAD_DIM, causal=True).flops
    return attention / (attention + 2 * length * WEIGHTS_PER_LAYER)


def _draw_two_targets(figure: Figure) -> None:
    axes = canvas(figure, 100, 27)
    middle = 8 + CARD_HEIGHT / 2
    _card(axes, (0, 8), "One .cu file", "the CUDA C++\nthat you read", style.FAINT)
    routes = (
        ("CUDA tensors", "nvcc", "NVIDIA's compiler", "Your GPU", "results, and\nreal timings"),
        (
            "CPU tensors",
            "g++ or clang++",
            "with the emulator's\nheaders",
            "Your CPU",
            "results, memory counts,\nchecks for bugs",
        ),
    )
    for top, fill, route in zip((0, 16), (style.PALE_GREEN, style.PALE_BLUE), routes, strict=True):
        tensors, compiler, compiler_note, processor, outcome = route
        level = top + CARD_HEIGHT / 2
        arrow(axes, (CARD_WIDTH, middle), (42, level))
        label(axes, (30, level), tensors, color=style.MUTED)
        _card(axes, (42, top), compiler, compiler_note, fill)
        arrow(axes, (42 + CARD_WIDTH, level), (76, level))
        _card(axes, (76, top), processor, outcome, fill)
    style.headline(figure, "The tensors' device decides how a kernel is built and where it runs")


def _card(axes: Axes, corner: Point, title: str, note: str, fill: str) -> None:
    x, y = corner
    box(axes, corner, (CARD_WIDTH, CARD_HEIGHT), fill, style.MUTED)
    label(axes, (x + CARD_WIDTH / 2, y + 2.6), title, weight="bold", size=10.5)
    label(axes, (x + CARD_WIDTH / 2, y + 7.2), note)


PICTURES = {"layer_arithmetic": layer_arithmetic, "two_targets": two_targets}
