"""Pictures for 70_token_eager: launches against bytes, a token's timeline, and any card's limit."""

from matplotlib.figure import Figure

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.shapes import SHAPES
from llmspeed_lab.gpus import GPUS
from llmspeed_lab.lessons.drawing.token_timeline import timeline_panel
from llmspeed_lab.lessons.token_eager.limits import reads_of
from llmspeed_lab.planning.sources.presets import PRESETS
from llmspeed_lab.units import format_bytes, rounded
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.tokens import draw_limit

LAUNCH_US = 40
CACHED_TOKENS = 200


def launches_and_bytes() -> Panel:
    controls = {
        "model": Control("model", [name for name in SHAPES if name != "tiny"], "llama-3.2-1b"),
        "card": Control("card", list(GPUS), "H100"),
    }
    return Panel("A layer's launches against their bytes", _draw_launches, controls, height=3.9)


def token_limit() -> Panel:
    controls = {
        "card": Control("card", list(GPUS), "RTX 4090"),
        "model": Control("model", list(PRESETS), "llama-3.1-8b"),
        "weights": Control("weights", ["f16", "q8_0", "q4_k_m"]),
        "context": Control("tokens so far", [512, 4096, 32768, 131072], slider=True),
    }
    return Panel("The limit for any card and model", _draw_limits, controls, height=5.2)


def bytes_by_launch(config: ModelConfig) -> dict[str, int]:
    """What each kernel of a layer has to read and write, in 16 bits."""
    queries, keys = config.heads * config.head_dim, config.kv_heads * config.head_dim
    hidden, mlp = config.hidden, config.intermediate
    values = {
        "linear: q, k, v": hidden * (queries + 2 * keys),
        "RoPE": 2 * (queries + 2 * keys),
        "attention": 2 * keys * CACHED_TOKENS,
        "linear: out": queries * hidden,
        "add and norm": 7 * hidden,  # the residual, which goes in and out, has 32 bits
        "linear: gate, up": 2 * hidden * mlp,
        "SwiGLU": 3 * mlp,
        "linear: down": mlp * hidden,
        "add and norm ": 7 * hidden,
    }
    return {name: 2 * count for name, count in values.items()}


def _draw_launches(figure: Figure, model: str, card: str) -> None:
    sizes, bandwidth = bytes_by_launch(SHAPES[model]), GPUS[card].bandwidth_gb
    times = {name: size / bandwidth / 1e3 for name, size in sizes.items()}
    texts = [f"{rounded(times[name], 2)} µs for {format_bytes(n)}" for name, n in sizes.items()]
    colors = [style.BLUE if name.startswith("linear") else style.GREEN for name in sizes]
    axes = figure.subplots()
    style.labelled_bars(axes, times, texts, colors)
    draw_limit(axes, LAUNCH_US, f"launch overhead: about {LAUNCH_US} µs")
    axes.set(
        xlabel="µs to move the kernel's bytes", xlim=(0, 1.3 * max(*times.values(), LAUNCH_US))
    )

    host, gpu = LAUNCH_US * len(times), sum(times.values())
    style.headline(
        figure,
        f"A layer of {model} takes {host} µs to launch, and {rounded(gpu)} µs to read on the "
        f"{card}.\nSo it is {'host' if host > gpu else 'memory'}-bound",
    )
    style.footnote(
        figure,
        f"Arithmetic, at the data sheet's {bandwidth:,} GB/s, with 16-bit weights and "
        f"{CACHED_TOKENS} tokens in the cache. What a launch costs depends on the CPU.",
    )


def _draw_limits(figure: Figure, card: str, model: str, weights: str, context: int) -> None:
    reads = reads_of(model, weights, context)
    cards = dict(sorted(GPUS.items(), key=lambda each: each[1].bandwidth_gb))
    limits = {name: reads.limit(gpu.bandwidth_gb) for name, gpu in cards.items()}
    fits = {name: reads.resident <= gpu.memory_gib * 2**30 for name, gpu in cards.items()}
    texts = [rounded(limits[name]) + ", if it fitted" * (not fits[name]) for name in cards]
    colors = [
        (style.PALE_BLUE, style.BLUE, style.PALE_ORANGE, style.ORANGE)[2 * (n == card) + fits[n]]
        for n in cards
    ]
    axes = figure.subplots()
    style.labelled_bars(axes, limits, texts, colors)
    axes.set(xlabel="the limit, tokens/s", ymargin=0.01)
    style.headline(
        figure,
        f"{model} in {weights} on the {card}: at most {rounded(limits[card])} tokens/s"
        + f", but it needs {format_bytes(reads.resident)}" * (not fits[card])
        + f"\nA token reads {rounded(reads.weights / 1e9)} GB of weights and "
        f"{rounded(reads.cache / 1e9, 2)} GB of cache, at {cards[card].bandwidth_gb:,} GB/s",
    )
    style.footnote(
        figure,
        "One sequence, with a 16-bit cache. Sizes are the planner's, and bandwidths the data "
        "sheets', which no kernel quite reaches. A mixture of experts reads only the token's own.",
    )


PICTURES = {
    "launches_and_bytes": launches_and_bytes,
    "eager_timeline": lambda: timeline_panel("token/eager"),
    "token_limit": token_limit,
}
