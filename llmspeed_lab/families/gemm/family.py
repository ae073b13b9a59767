"""The family of floating-point products."""

from llmspeed_lab.core.family import Family, QuickCall
from llmspeed_lab.core.suites import Command, Samples
from llmspeed_lab.core.tracer_notes import BROADCAST, CP_ASYNC, TMA
from llmspeed_lab.core.views import Checks, Climb, Recognition, Sizes
from llmspeed_lab.families.gemm import steps
from llmspeed_lab.families.gemm.case import CUBLAS, GemmCase
from llmspeed_lab.families.gemm.experiments import (
    asynchrony_ms,
    drawn_layers_speedup,
    warm_cache_tb_per_s,
    zeros_tflops,
)
from llmspeed_lab.families.gemm.ladder import LADDER, MMA
from llmspeed_lab.families.gemm.ops import tensor_core_gemm
from llmspeed_lab.families.gemm.suites import SUITES, VARIANTS, chosen_cases, square

GEMM = Family(
    "gemm",
    "a @ b",
    square(4096, "fp16"),
    LADDER,
    sizes=Sizes("M = N = K"),
    preferred_dtype="fp32",
    colors={
        "gemm/naive": "#CC6677",
        "gemm/coalesced": "#999933",
        "gemm/tiled": "#44AA99",
        "gemm/register": "#882255",
        "gemm/wmma": "#66B2E0",
        "gemm/mma": "#332288",
        "gemm/wgmma": "#AA4499",
        "gemm/persistent": "#117733",
        "gemm/stream_k": "#661100",
    },
    peers=(CUBLAS,),
    suites=SUITES,
    variants=VARIANTS,
    experiments=(
        drawn_layers_speedup,
        asynchrony_ms,
        warm_cache_tb_per_s,
        zeros_tflops,
        *steps.EXPERIMENTS,
    ),
    command=Command(chosen_cases, as_share=True),
    checks=Checks(
        "M×N×K", [(100, 130, 201), (128, 128, 128), (17, 33, 7), (1, 64, 4096)], GemmCase
    ),
    climb=Climb("Matmul"),
    # The operands are equally large, so a kernel for some other op stays inside them.
    recognition=Recognition("it returns a @ b", GemmCase(64, 64, 128, "fp32"), arguments=2),
    ops_like={tensor_core_gemm: MMA},
    samples=Samples(
        small=GemmCase(72, 40, 64),
        unaligned=GemmCase(33, 45, 51),
        ragged=GemmCase(136, 264, 200),
        whole_tiles=GemmCase(128, 256, 64),
        profiled=GemmCase(128, 256, 128),
        large=GemmCase(1500, 1608, 200),
    ),
    quick_call=QuickCall("GEMM", tensor_core_gemm, GemmCase(100, 72, 56)),
    tracer_notes={
        "gemm/tiled": "nvcc merges four reads of the tile of `a` into one.",
        "gemm/register": BROADCAST,
        "gemm/mma": CP_ASYNC,
        "gemm/wgmma": TMA,
        "gemm/persistent": TMA,
        "gemm/stream_k": TMA,
    },
)
