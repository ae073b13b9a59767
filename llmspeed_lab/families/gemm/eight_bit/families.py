"""The three families of 8-bit products."""

from collections.abc import Callable
from dataclasses import replace

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family
from llmspeed_lab.core.suites import Samples, Suite, Variants
from llmspeed_lab.core.tracer_notes import CONTENTION, MBARRIERS, TMA
from llmspeed_lab.core.views import Checks, Climb, Sizes, Speed
from llmspeed_lab.families.gemm.eight_bit import ladder
from llmspeed_lab.families.gemm.eight_bit.accumulator import fp8_accumulator_percent
from llmspeed_lab.families.gemm.eight_bit.case import Fp8Case, GroupedCase, Int8Case
from llmspeed_lab.families.gemm.eight_bit.peers import (
    DENSE_FP8,
    INT_MM,
    SCALED_GROUPED_MM,
    SCALED_MM,
)
from llmspeed_lab.families.gemm.family import GEMM
from llmspeed_lab.families.gemm.ladder import MMA, PERSISTENT

_SQUARES = (4096, 8192)
_MMA_TILES = ((64, 64), (128, 64), (128, 128))
_TRICKLING = dict(block_m=128, block_n=256, stages=3, band=8, trickle=1)
_CHECKS = Checks(
    "M×N×K",
    [(100, 130, 301), (128, 256, 128), (17, 33, 7), (1, 64, 2048)],
    inputs="quantised from random normal values",
)
_SPEED = Speed(rival=lambda gpu: PERSISTENT if gpu.is_hopper else MMA)  # which it aims to double


def _samples(case: Callable[[int, int, int], Case]) -> Samples:
    return Samples(
        small=case(72, 40, 128),
        unaligned=case(33, 45, 102),
        ragged=case(136, 264, 400),
        whole_tiles=case(128, 256, 128),
        large=case(1500, 1608, 400),
    )


def _uneven_groups(m: int, n: int, k: int, dtype: str, along_k: bool) -> GroupedCase:
    """Four groups, of which one is empty. Along K they take 256, 0, 128 and 128 columns."""
    if along_k:
        return GroupedCase((256, 0, 128, 128), n, m, dtype, along_k)
    return GroupedCase((m // 8, 0, m - m // 8 - m // 4, m // 4), n, k, dtype)


INT8 = Family(
    "int8",
    "a @ b in INT8",
    Int8Case(4096, 4096, 4096),
    (ladder.INT8,),
    sizes=GEMM.sizes,
    colors={"gemm/int8": "#997700"},
    peers=(INT_MM,),
    suites={
        "int8": Suite([Int8Case(n, n, n) for n in _SQUARES]),
        "int8_row_major": Suite([Int8Case(n, n, n, row_major_b=True) for n in _SQUARES]),
    },
    variants={
        "gemm/int8": Variants(
            Int8Case(4096, 4096, 4096),
            [*(dict(wgmma=0, block_m=m, block_n=n) for m, n in _MMA_TILES), {}],
            [*(f"mma.sync, {m}×{n}" for m, n in _MMA_TILES), "the default: wgmma on Hopper"],
            speed_only=True,
        )
    },
    checks=replace(_CHECKS, case=Int8Case, switches={"row_major_b": "b row-major"}),
    speed=_SPEED,
    climb=GEMM.climb,
    samples=_samples(lambda m, n, k: Int8Case(m, n, k, row_major_b=True)),
    tracer_notes={"gemm/int8": f"{TMA} {CONTENTION}"},
)

FP8 = Family(
    "fp8",
    "a block-scaled FP8 product",
    Fp8Case(4096, 4096, 4096),
    (ladder.FP8,),
    sizes=GEMM.sizes,
    colors={"gemm/fp8": "#004488"},
    peers=(SCALED_MM,),
    suites={"fp8": Suite([Fp8Case(n, n, n) for n in _SQUARES])},
    variants={
        "gemm/fp8": Variants.one_change_each(
            Fp8Case(4096, 4096, 4096),
            _TRICKLING | dict(multicast=2),
            dict(trickle=0, stages=2, block_n=128, multicast=1),
        )
    },
    experiments=(fp8_accumulator_percent,),
    checks=replace(_CHECKS, case=Fp8Case),
    speed=_SPEED,
    climb=Climb(GEMM.climb.plot, "FP8, "),
    samples=_samples(Fp8Case),
    tracer_notes={"gemm/fp8": f"{TMA} {MBARRIERS} {CONTENTION}"},
)

_GROUPS = [
    GroupedCase((1024,) * 8, 4096, 7168),
    GroupedCase((0, 37, 200, 515, 1024, 1500, 2100, 2816), 4096, 7168),
    GroupedCase((4096,) * 8, 4096, 4096, along_k=True),
]
_GROUPED_TILES = ((128, 256, 4, 1), (128, 256, 4, 2), (128, 128, 5, 1), (64, 128, 8, 1))
GROUPED = Family(
    "grouped",
    "grouped FP8 products",
    GroupedCase((512,) * 8, 4096, 4096),
    (ladder.GROUPED,),
    sizes=Sizes("M = N = K, with M in 8 groups"),
    colors={"gemm/grouped": "#BB5566"},
    peers=(SCALED_GROUPED_MM, DENSE_FP8),
    suites={"groups": Suite(_GROUPS)},
    variants={
        "gemm/grouped": Variants(
            _GROUPS[1],
            [
                dict(block_m=m, block_n=n, stages=stages, multicast=multicast, trickle=0)
                for m, n, stages, multicast in _GROUPED_TILES
            ],
            [f"{m}×{n}, multicast={multicast}" for m, n, _, multicast in _GROUPED_TILES],
        )
    },
    checks=replace(
        _CHECKS,
        shapes=[(200, 130, 201), (64, 256, 128), (17, 33, 7)],
        case=_uneven_groups,
        switches={"along_k": "groups along K"},
    ),
    speed=_SPEED,
    climb=FP8.climb,
    samples=_samples(lambda m, n, k: GroupedCase((m // 5, 0, m - m // 5), n, k)),
    tracer_notes={"gemm/grouped": f"{TMA} {MBARRIERS} {CONTENTION}"},
)
