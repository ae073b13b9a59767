"""The two products with quantised weights as a family, whose speed is in the bytes that move."""

from dataclasses import replace

from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.suites import Suite
from llmspeed_lab.core.tracer_notes import CONTENTION, CP_ASYNC, TMA
from llmspeed_lab.core.views import (
    TRACING,
    Breakdown,
    Checks,
    Climb,
    Measured,
    MemoryBars,
    Sizes,
    Speed,
)
from llmspeed_lab.families.weights.blocks import BLOCKS
from llmspeed_lab.families.weights.case import DENSE, INT4, QuantizedCase, llama_layers
from llmspeed_lab.families.weights.experiments import quantized_prompt_speedup
from llmspeed_lab.families.weights.mma import MMA
from llmspeed_lab.families.weights.ops import FEW_TOKENS, quantized_linear
from llmspeed_lab.families.weights.storage import CONVERT
from llmspeed_lab.families.weights.wgmma import WGMMA
from llmspeed_lab.units import format_bytes

_HEADLINE = QuantizedCase(16, 28672, 4096)  # Llama 3 8B's gate and up projections
_FOUR_AT_ONCE = "nvcc stores a fragment's four sums at once."


def _suite(tokens: int) -> Suite:
    """For the stages that `quantized_linear` takes, on Hopper and off it."""
    stages = (BLOCKS,) if tokens <= FEW_TOKENS else (MMA, WGMMA)
    return Suite(llama_layers(tokens), [stage.name for stage in stages])


def _memory_bars(case: QuantizedCase, measured: Measured) -> MemoryBars:
    small = replace(case, n=128, k=1024)
    workspace = measured.stage.workspace_bytes(case.problem, measured.gpu, measured.overrides)
    needs = f"{format_bytes(workspace)} of workspace" if workspace else "no workspace"
    stored = {kind: replace(case, type=kind).weight_bytes for kind in ("Q8_0", "Q6_K", case.type)}
    return MemoryBars(
        headline=(
            f"{measured.label} keeps no 16-bit copy of the weights, and needs "
            f"{needs} at M={case.m}.\nOn a small layer it requests "
            f"{measured.traffic(small) / small.least_bytes:.2f}× the least possible."
        ),
        footnote=(
            f"Sizes are a GGUF file's, with the scales. {TRACING}, on {small}. It includes x, "
            "which every block requests, and any workspace."
        ),
        sizes_title=f"Weights of {case.n:,} × {case.k:,}",
        sizes={case.dtype: 2 * case.n * case.k, **stored},
        traffic_title="Traffic of a matmul",
        traced={case.type: small},
    )


FAMILY = Family(
    "quantized",
    "x @ w.T, with quantised w",
    _HEADLINE,
    (BLOCKS, MMA, WGMMA),
    Unit.TB_PER_S,
    Sizes("tokens", "tokens", (1, 2, 4, 8, 16)),
    colors={BLOCKS.name: "#9467BD", MMA.name: "#1B7F8C", WGMMA.name: "#B8500F"},
    peers=(DENSE, INT4),
    suites={f"quantized_{tokens}": _suite(tokens) for tokens in (1, 16, 64)},
    experiments=(quantized_prompt_speedup,),
    checks=Checks(
        "M×N×K",
        ((12, 100, 1024), (1, 200, 768), (9, 17, 256)),
        QuantizedCase,
        inputs="weights in Q4_K, and random normal x",
        rows_and_columns=("token", "row of the weights"),
        same_for_all=True,
    ),
    memory=Breakdown(_HEADLINE, (1, 4, 16), {}, _memory_bars),
    speed=Speed(peer_lines={INT4: ("#666666", ":")}, recorded_dtypes=("bf16",)),
    climb=Climb("Quantised weights"),
    ops_like={quantized_linear: BLOCKS},
    parts=(CONVERT,),
    tracer_notes={
        MMA.name: f"{_FOUR_AT_ONCE} {CP_ASYNC}",
        WGMMA.name: f"{_FOUR_AT_ONCE} {TMA} {CP_ASYNC} {CONTENTION}",
    },
)
