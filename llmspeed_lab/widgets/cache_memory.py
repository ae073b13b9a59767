"""The memory panel of the stages that fill or read a KV cache: its size, and the bytes moved."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.case import Case
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.attention.kv_cache.storage import HEAD_DIMS
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import sector_bytes, traced
from llmspeed_lab.progress import progress
from llmspeed_lab.units import format_bytes
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.panel import Control, Panel
from llmspeed_lab.widgets.topic import Topic

_TRACED_LENGTH = 512
_LENGTH = Control("length", [1024, 4096, 32768, 131072], 4096, slider=True)
_TRACING = "Traffic is counted by the emulator for the source as written, before any cache"


def cache_memory_panel(topic: Topic) -> Panel:
    contender = topic.contender
    if contender.stage is None:
        raise InputError(
            f"fn is {contender.name}, but the memory of the {topic.family} family is shown for "
            "stages only: for a callable, use lab.peak_memory"
        )
    draw, controls = _DRAWINGS[topic.family]
    title = f"Memory of {contender.label}"
    return Panel(title, functools.partial(draw, contender, topic.dtype), controls, height=3.9)


def _draw_cache(contender: Contender, dtype: str, figure: Figure, size: int, head_dim: int) -> None:
    shifted = CacheCase(1, 8, size, head_dim, dtype)
    kinds = {"FP8": shifted, "FP8, symmetric": replace(shifted, symmetric=True)}
    left, right = figure.subplots(1, 2)
    sizes = {dtype: shifted.input_bytes} | {name: case.cache_bytes for name, case in kinds.items()}
    _draw_sizes(left, contender, sizes, f"One layer's keys: 8 heads, {size:,} tokens")
    small = {"FP8": replace(shifted, heads=1, length=_TRACED_LENGTH)}
    traffic = _draw_traffic(right, contender, small, "Traffic of a round trip")
    style.headline(
        figure,
        f"{contender.label} keeps a row of {head_dim} values in {sizes['FP8'] // shifted.rows} "
        f"bytes: {sizes['FP8'] / sizes[dtype]:.1%} of {dtype}.\nA round trip requests "
        f"{traffic['FP8'] / small['FP8'].least_bytes:.2f}× the least possible.",
    )
    style.footnote(
        figure,
        f"Sizes include the scales and shifts. {_TRACING}, on {_TRACED_LENGTH} tokens of one head. "
        "A sector counts whole, however little of it a warp asks for.",
    )


def _draw_decode(contender: Contender, dtype: str, figure: Figure, size: int, batch: int) -> None:
    wide = DecodeCase(batch, size, dtype=dtype)
    kinds = {f"{dtype} cache": wide, "FP8 cache": replace(wide, fp8=True)}
    stage, gpu = contender.stage, speeds_for(wide, contender).gpu
    assert stage is not None
    splits = stage.tuning(wide.problem, gpu, contender.overrides)["splits"]
    workspace = stage.workspace_bytes(wide.problem, gpu, contender.overrides)
    left, right = figure.subplots(1, 2)
    sizes = {name: case.input_bytes - case.output_bytes for name, case in kinds.items()}
    sizes["workspace"] = workspace
    _draw_sizes(left, contender, sizes, f"One layer: {batch} × {size:,} tokens")
    small = {
        name: replace(case, batch=1, heads=4, kv_heads=1, length=_TRACED_LENGTH)
        for name, case in kinds.items()
    }
    in_16_bits, in_fp8 = _draw_traffic(right, contender, small, "Traffic of a step").values()
    style.headline(
        figure,
        f"{contender.label} needs {format_bytes(workspace)} of workspace, with splits={splits}.\n"
        f"In a small step, an FP8 cache cuts its traffic to {in_fp8 / in_16_bits:.0%}.",
    )
    style.footnote(
        figure,
        f"Left: {wide}, split for a GPU of {gpu.multiprocessors} multiprocessors. {_TRACING}, on "
        f"{_TRACED_LENGTH} keys that four query heads share. It includes the workspace's.",
    )


def _draw_sizes(axes: Axes, contender: Contender, sizes: Mapping[str, int], title: str) -> None:
    """The first is what the others are compared with."""
    first, *others = sizes.values()
    texts = [format_bytes(first), *(f"{format_bytes(n)}\n{n / first:.1%}" for n in others)]
    colors = [style.MUTED, *[style.color_of(contender.name)] * len(others)]
    style.labelled_bars(axes, {name: n / 2**20 for name, n in sizes.items()}, texts, colors)
    axes.set(title=title, xlabel="MiB")


def _draw_traffic(
    axes: Axes, contender: Contender, cases: Mapping[str, Case], title: str
) -> dict[str, int]:
    with progress(f"Tracing {contender.name} ..."):
        traffic = {name: sector_bytes(traced(contender, case)) for name, case in cases.items()}
    bars: dict[str, int] = {}
    for name, case in cases.items():
        bars |= {name: traffic[name], f"least possible,\n{name}": case.least_bytes}
    texts = [format_bytes(n) for n in bars.values()]
    colors = [style.color_of(contender.name), style.FAINT] * len(cases)
    style.labelled_bars(axes, {name: n / 2**10 for name, n in bars.items()}, texts, colors)
    axes.set(title=title, xlabel="KiB of sectors requested")
    return traffic


_DRAWINGS: dict[str, tuple[Callable[..., None], dict[str, Control]]] = {
    "kv_cache": (_draw_cache, {"size": _LENGTH, "head_dim": Control("head_dim", HEAD_DIMS, 128)}),
    "decode": (_draw_decode, {"size": _LENGTH, "batch": Control("batch", [1, 16, 64])}),
}
