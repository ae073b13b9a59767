"""The cases that `llmspeed-lab bench record` measures: every one that a panel or a doc can show."""

import itertools
from collections.abc import Iterator

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.registry import ladder_of, stage
from llmspeed_lab.dtypes import ALL_DTYPES, DTYPES
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case, GroupedCase, Int8Case
from llmspeed_lab.measure.contender import Contender

# The positions of the speed panel's controls.
SIZES = (256, 512, 1024, 2048, 4096)
HEAD_DIMS = (64, 128)


def square(size: int, dtype: str) -> GemmCase:
    return GemmCase(size, size, size, dtype)


def small_attention(
    length: int, dtype: str, head_dim: int = 64, causal: bool = False
) -> AttentionCase:
    return AttentionCase(2, 8, length, head_dim, dtype, causal)


def headline(family: str, dtype: str) -> Case:
    """The case by which the stages of a ladder are compared."""
    cases = {
        "gemm": square(4096, dtype),
        "attention": small_attention(4096, dtype),
        "backward": BackwardCase(2, 8, 4096, 64, dtype),
        "int8": Int8Case(4096, 4096, 4096, dtype),
        "fp8": Fp8Case(4096, 4096, 4096, dtype),
        "grouped": GroupedCase((512,) * 8, 4096, 4096, dtype),
        "kv_cache": CacheCase(16, 8, 4096, dtype=dtype),
        "decode": DecodeCase(16, 4096, dtype=dtype),
    }
    return cases[family]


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

EIGHT_BIT_FAMILIES = {"int8": "int8", "fp8": "e4m3", "grouped": "e4m3"}  # with their dtypes
INT8_SQUARES = [
    Int8Case(size, size, size, row_major_b=row_major)
    for row_major in (False, True)
    for size in (4096, 8192)
]
FP8_SQUARES = [Fp8Case(size, size, size) for size in (4096, 8192)]
GROUPS = [
    GroupedCase((1024,) * 8, 4096, 7168),
    GroupedCase((0, 37, 200, 515, 1024, 1500, 2100, 2816), 4096, 7168),
    GroupedCase((4096,) * 8, 4096, 4096, along_k=True),
]

SMALL_ATTENTION = [small_attention(length, "fp16") for length in SQUARE_SIZES]
LARGE_ATTENTION = [
    AttentionCase(16384 // length, 2048 // head_dim, length, head_dim, "bf16", causal)
    for head_dim in (64, 128, 256)
    for causal in (False, True)
    for length in ((4096,) if head_dim == 256 else (1024, 4096, 16384))
]
MODEL_ATTENTION = [
    AttentionCase(2, heads, length, 128, "bf16", True, heads // kv_heads, token_major=True)
    for heads, kv_heads in ((32, 8), (28, 4))
    for length in (777, 3000)
]
TRAINING = [
    BackwardCase(4, 2048 // head_dim, 4096, head_dim, "bf16", causal)
    for head_dim in (64, 128)
    for causal in (False, True)
]

DECODE = [DecodeCase(*sizes) for sizes in ((1, 4096), (1, 32768), (16, 4096), (64, 4096))]
FP8_DECODE = [DecodeCase(batch, 4096, fp8=True) for batch in (16, 64)]


def _one_change_each(best: dict[str, int], changes: dict[str, int]) -> list[dict[str, int]]:
    return [best, *(best | {name: value} for name, value in changes.items())]


# What a lesson's tuning panel compares, each on its ladder's headline case in this dtype.
VARIANTS: dict[str, tuple[str, list[dict[str, int]]]] = {
    "gemm/tiled": ("fp32", [{"tile": tile} for tile in (8, 16, 32)]),
    "gemm/register": (
        "fp32",
        [
            dict(block_m=64, block_n=64, block_k=16, thread_m=4, thread_n=4),
            dict(block_m=128, block_n=64, block_k=16, thread_m=8, thread_n=4),
            dict(block_m=128, block_n=128, block_k=16, thread_m=8, thread_n=8),
            dict(block_m=128, block_n=256, block_k=16, thread_m=8, thread_n=16),
        ],
    ),
    "gemm/wmma": ("fp16", [{"padding": padding} for padding in (0, 8, 16)]),
    "gemm/mma": (
        "fp16",
        [dict(stages=3, swizzle=0), *(dict(stages=count, swizzle=1) for count in (2, 3, 4))],
    ),
    "gemm/wgmma": (
        "fp16",
        [
            dict(block_m=64, block_n=64, stages=4),
            *(dict(block_m=128, block_n=128, stages=count) for count in (1, 2, 3, 4)),
            dict(block_m=128, block_n=256, stages=4),
        ],
    ),
    "gemm/persistent": (
        "fp16",
        _one_change_each(
            dict(block_m=128, block_n=256, stages=4, multicast=2, band=8)
            | dict(persistent=1, tma_store=1, early_launch=1),
            dict(stages=2, block_n=128, multicast=1, band=1)
            | dict(persistent=0, tma_store=0, early_launch=0),
        ),
    ),
    "attention/flash": ("fp16", [{"block_q": block_q} for block_q in (16, 32, 64)]),
    "attention/flash_mma": (
        "fp16",
        [dict(block_q=q, block_kv=kv) for q, kv in ((64, 32), (64, 64), (128, 32), (128, 64))],
    ),
    "attention/flash_hopper": (
        "fp16",
        _one_change_each(
            dict(block_q=128, block_kv=128, overlap=1, take_turns=1, lazy_rescale=1, persistent=1),
            dict(block_q=64, block_kv=64, overlap=0, take_turns=0, lazy_rescale=0, persistent=0),
        ),
    ),
    "kv_cache/fp8": ("bf16", [{"rows": rows} for rows in (1, 2, 4, 8)]),
    "attention/decode": ("bf16", [{"splits": splits} for splits in (1, 2, 4, 8, 16, 32, 64)]),
}


def variants_of(name: str) -> tuple[Case, list[Contender]]:
    dtype, tunings = VARIANTS[name]
    tuned = [Contender.of(stage(name), tuning) for tuning in tunings]
    if name == "attention/decode":  # splits matter where there is one sequence
        return DECODE[1], tuned
    return headline(stage(name).family, dtype), tuned


def everything() -> dict[Case, list[Contender]]:
    """Each case once, with all who race on it."""
    races: dict[Case, list[Contender]] = {}
    for case, contenders in _entries():
        able = [c for c in contenders if c.stage and ALL_DTYPES[case.dtype] in c.stage.dtypes]
        if able:
            races[case] = list(dict.fromkeys([*races.get(case, []), *able]))
    return races


def _entries() -> Iterator[tuple[Case, list[Contender]]]:
    def named(*names: str) -> list[Contender]:
        return [Contender.of(stage(name)) for name in names]

    def ladder(family: str) -> list[Contender]:
        return [*map(Contender.of, ladder_of(family))]

    for dtype, size in itertools.product(DTYPES, SIZES):
        yield square(size, dtype), ladder("gemm")
    yield square(8192, "fp32"), named("gemm/register")
    for product in (square(8192, "fp16"), *SQUARES_TO_FP32, *LLAMA_LAYERS, *OFF_THE_TILE):
        yield product, named("gemm/mma", "gemm/persistent")
    for product in AWKWARD:
        yield product, named("gemm/persistent")
    yield square(8192, "fp16"), named("gemm/wgmma")
    for product in NEAR_A_TILE:
        yield product, named("gemm/wmma", "gemm/mma", "gemm/persistent")
    for (family, dtype), size in itertools.product(EIGHT_BIT_FAMILIES.items(), SIZES):
        yield headline(family, dtype).resized(size), ladder(family)
    for case in (*INT8_SQUARES, *FP8_SQUARES, *GROUPS):
        yield case, ladder(case.family)

    for dtype, head_dim, causal, length in itertools.product(
        DTYPES, HEAD_DIMS, (False, True), SIZES
    ):
        yield small_attention(length, dtype, head_dim, causal), ladder("attention")
        yield BackwardCase(2, 8, length, head_dim, dtype, causal), ladder("backward")
    for training in TRAINING:
        yield training, ladder("backward")
    for heads in (*SMALL_ATTENTION, *LARGE_ATTENTION, *MODEL_ATTENTION):
        yield heads, named("attention/flash_mma", "attention/flash_hopper")
    for family, dtype, length in itertools.product(("kv_cache", "decode"), DTYPES, SIZES):
        yield headline(family, dtype).resized(length), ladder(family)
    for step in (*DECODE, *FP8_DECODE):
        yield step, named("attention/decode")
    yield from map(variants_of, VARIANTS)
