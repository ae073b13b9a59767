"""The products on which the GEMM stages are timed."""

import functools
import math
import random
import re
from typing import Annotated, Literal

from llmspeed_lab.core.layout import MAX_SIZE
from llmspeed_lab.core.suites import Option, Suite, Variants
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm.case import GemmCase


def square(size: int, dtype: str) -> GemmCase:
    return GemmCase(size, size, size, dtype)


SQUARE_SIZES = (512, 1024, 2048, 4096, 8192)
SQUARES_TO_FP32 = [GemmCase(size, size, size, fp32_out=True) for size in SQUARE_SIZES]
LLAMA_LAYERS = [
    GemmCase(m, n, k, "bf16", linear=True)
    for m in (4096, 128, 16)
    for n, k in ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))
]
OFF_THE_TILE = [
    GemmCase(*sizes, "bf16") for sizes in ((3000, 5000, 2008), (1000,) * 3, (4097, 4104, 4104))
]
# Token counts that fill no tile, few tiles over a long k, and a last round that is mostly idle.
AWKWARD = [
    GemmCase(*sizes, "bf16", linear=True)
    for sizes in (
        *((136, 4096, 4096), (275, 11008, 5120), (1100, 4096, 4096), (2688, 3584, 6144)),
        *((320, 576, 14336), (1024, 1024, 8192), (129, 4864, 2008)),
    )
] + [square(1536, "bf16")]
NEAR_A_TILE = [square(size, "fp16") for size in (2032, 2040, 2047, 2048, 2049, 2056, 2064, 2176)]

MODEL_WIDTHS = (
    *(576, 896, 1024, 1536, 2048, 2560, 3072, 3584, 4096, 4864),
    *(5120, 6144, 8192, 8960, 11008, 13824, 14336, 18944),
)
TOKEN_RANGES = ((1, 32), (33, 256), (257, 2048), (2049, 8192))


def drawn_layers(least: int, most: int) -> list[GemmCase]:
    """Eight for each doubling of the tokens, the same on every call. No cost is fitted to them."""
    draw, count = random.Random(least), round(8 * math.log2(most / least))
    tokens = (round(least * (most / least) ** draw.random()) for _ in range(count))
    width = functools.partial(draw.choice, MODEL_WIDTHS)
    return [GemmCase(m, width(), width(), "bf16", linear=True) for m in tokens]


_FASTEST = ("gemm/mma", "gemm/persistent")
SUITES = {
    "fp32_squares": Suite([square(size, "fp32") for size in SQUARE_SIZES], ["gemm/register"]),
    "fp16_squares": Suite(
        [square(size, "fp16") for size in SQUARE_SIZES], ["gemm/wgmma", *_FASTEST]
    ),
    "squares_to_fp32": Suite(SQUARES_TO_FP32, _FASTEST),
    "llama_layers": Suite([case for case in LLAMA_LAYERS if case.m > 128], _FASTEST),
    "thin_llama_layers": Suite([case for case in LLAMA_LAYERS if case.m <= 128], _FASTEST),
    "off_the_tile": Suite(OFF_THE_TILE, _FASTEST),
    "awkward": Suite(AWKWARD, ["gemm/persistent", "gemm/stream_k"]),
    "alignment": Suite(NEAR_A_TILE, ["gemm/wmma", *_FASTEST]),
}

_FP32, _FP16 = square(4096, "fp32"), square(4096, "fp16")
VARIANTS = {
    "gemm/tiled": Variants(_FP32, [{"tile": tile} for tile in (8, 16, 32)]),
    "gemm/register": Variants(
        _FP32,
        [
            dict(block_m=64, block_n=64, block_k=16, thread_m=4, thread_n=4),
            dict(block_m=128, block_n=64, block_k=16, thread_m=8, thread_n=4),
            dict(block_m=128, block_n=128, block_k=16, thread_m=8, thread_n=8),
            dict(block_m=128, block_n=256, block_k=16, thread_m=8, thread_n=16),
        ],
    ),
    "gemm/wmma": Variants(_FP16, [{"padding": padding} for padding in (0, 8, 16)]),
    "gemm/mma": Variants(
        _FP16,
        [
            dict(block_n=128, warps_n=2, stages=stages, swizzle=swizzle)
            for stages, swizzle in ((3, 0), (2, 1), (3, 1), (4, 1))
        ],
        ["no swizzle,\n3 pipeline stages", *(f"{count} pipeline stages" for count in (2, 3, 4))],
    ),
    "gemm/wgmma": Variants(
        _FP16,
        [
            dict(block_m=64, block_n=64, stages=4),
            *(dict(block_m=128, block_n=128, stages=count) for count in (1, 2, 3, 4)),
            dict(block_m=128, block_n=256, stages=4),
        ],
    ),
    "gemm/persistent": Variants.one_change_each(
        _FP16,
        dict(block_m=128, block_n=256, stages=4, multicast=2, band=8)
        | dict(persistent=1, tma_store=1, overlap=1, early_launch=1),
        dict(stages=2, block_n=128, multicast=1, band=1)
        | dict(persistent=0, tma_store=0, overlap=0, early_launch=0),
    ),
    "gemm/stream_k": Variants.one_change_each(
        AWKWARD[1],
        dict(block_m=128, block_n=144, stages=5, multicast=2, multicast_a=1, swap=1)
        | dict(streamed_waves=2, parts=4, team=2),
        dict(streamed_waves=0, swap=0, team=1),
    ),
}


def chosen_cases(
    sizes: Annotated[
        list[str] | None,
        Option(help="Each MxNxK, or N for a square.", show_default="1024 2048 4096"),
    ] = None,
    dtype: Literal["fp32", "fp16", "bf16"] = "fp16",
) -> list[GemmCase]:
    """Each stage as a share of cuBLAS, with TF32 off."""
    return [GemmCase(*_parse_size(size), dtype) for size in sizes or ("1024", "2048", "4096")]


def _parse_size(text: str) -> tuple[int, int, int]:
    parts = re.split("[xX×]", text)
    sizes = [int(part) if re.fullmatch("[0-9]{1,10}", part) else 0 for part in parts]
    if len(sizes) not in (1, 3) or not all(1 <= size <= MAX_SIZE for size in sizes):
        raise InputError(f"--sizes has {text!r}, but needs MxNxK, such as 1024x1024x1024")
    m, n, k = sizes if len(sizes) == 3 else sizes * 3
    return m, n, k
