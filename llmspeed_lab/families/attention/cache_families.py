"""The families that fill a KV cache and read it. Both are bound by bandwidth."""

import functools

from llmspeed_lab.core.case import Case
from llmspeed_lab.core.family import Family, Unit
from llmspeed_lab.core.suites import Samples, Suite, Variants
from llmspeed_lab.core.tracer_notes import BROADCAST, CP_ASYNC, UNEXPLAINED
from llmspeed_lab.core.views import Breakdown, Checks, Climb, Sizes, Speed, Spotlight
from llmspeed_lab.families.attention.cache_memory import cache_bars, decode_bars, paged_bars
from llmspeed_lab.families.attention.decode.case import DecodeCase
from llmspeed_lab.families.attention.decode.ladder import DECODE, PAGED
from llmspeed_lab.families.attention.decode.paged_case import CONTIGUOUS, PagedCase
from llmspeed_lab.families.attention.decode.steps import decode_steps_us, paged_steps_us
from llmspeed_lab.families.attention.experiments import fp8_cache_tb_per_s
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.families.attention.kv_cache.ladder import FP8
from llmspeed_lab.families.attention.kv_cache.storage import HEAD_DIMS
from llmspeed_lab.families.attention.peers import SDPA_CUDNN, SDPA_LINES

_PLOT = "The KV cache: bound by bandwidth"
_TRACER_NOTE = f"nvcc merges the accesses to `max` and `sum`. {BROADCAST} {CP_ASYNC}"
_SIZES = Sizes("tokens in each sequence", "length")
_LONG_CACHES = (1024, 4096, 32768, 131072)
_STEPS = [DecodeCase(*sizes) for sizes in ((1, 4096), (1, 32768), (16, 4096), (64, 4096))]
_FP8_STEPS = [DecodeCase(batch, 4096, fp8=True) for batch in (16, 64)]
_GROUPS = [
    DecodeCase(batch, length, heads=heads, kv_heads=kv_heads)
    for heads, kv_heads in ((32, 32), (28, 4), (64, 4), (64, 2), (64, 1))
    for batch, length in ((1, 32768), (48, 3000))
] + [  # Short caches, where starting and ending a block take as long as reading them.
    DecodeCase(27, 256, heads=64, kv_heads=1),
    DecodeCase(47, 256, 64, heads=128, kv_heads=4),
    DecodeCase(43, 512, heads=64, kv_heads=4),
]
_PAGED_STEPS = [
    PagedCase(step.batch, step.length, fp8=step.fp8, page_size=page_size)
    for step in (*_STEPS, _FP8_STEPS[0])
    for page_size in (16, 256)
]


def _samples(case: Case) -> Samples:
    """These kernels have no tiles, and take no unaligned rows."""
    return Samples(small=case, unaligned=case, ragged=case, whole_tiles=case, large=case)


KV_CACHE = Family(
    "kv_cache",
    "a round trip through FP8",
    CacheCase(16, 8, 4096, dtype="fp16"),
    (FP8,),
    unit=Unit.TB_PER_S,
    sizes=_SIZES,
    colors={"kv_cache/fp8": "#B8860B"},
    variants={
        "kv_cache/fp8": Variants(CacheCase(16, 8, 4096), [{"rows": n} for n in (1, 2, 4, 8)])
    },
    experiments=(fp8_cache_tb_per_s,),
    checks=Checks(
        "length×head_dim",
        [(75, 128), (256, 128), (1, 128), (150, 64)],
        functools.partial(CacheCase, 1, 2),
        switches={"symmetric": "symmetric"},
        rows_and_columns=("token", "dimension"),
        same_for_all=True,  # a cache's tolerance is its format's, whoever wrote it
    ),
    memory=Breakdown(CacheCase(1, 8, 4096), _LONG_CACHES, {"head_dim": HEAD_DIMS}, cache_bars),
    climb=Climb(_PLOT, "Round trip, "),
    samples=_samples(CacheCase(2, 3, 77, 64, "fp16")),
    tracer_notes={
        "kv_cache/fp8": (
            "nvcc cuts each vector store into four, and L1 joins only most of them again."
        )
    },
)

DECODING = Family(
    "decode",
    "one step of decoding",
    DecodeCase(16, 4096, dtype="fp16"),
    (DECODE,),
    unit=Unit.TB_PER_S,
    sizes=_SIZES,
    colors={"attention/decode": "#4B6A88"},
    peers=(SDPA_CUDNN,),
    suites={
        "decode": Suite(_STEPS),
        "fp8_decode": Suite(_FP8_STEPS),
        "decode_groups": Suite(_GROUPS),
    },
    experiments=(decode_steps_us,),
    # Splits matter where there is one sequence.
    variants={"attention/decode": Variants(_STEPS[1], [{"splits": 2**n} for n in range(7)])},
    checks=Checks(
        "length×head_dim",
        [(333, 128), (1024, 128), (1, 128), (150, 64)],
        functools.partial(DecodeCase, 2, heads=8, kv_heads=2),
        switches={"fp8": "FP8 cache"},
        rows_and_columns=("query head", "dimension"),
        row_axis=1,
    ),
    memory=Breakdown(DecodeCase(1, 4096), _LONG_CACHES, {"batch": (1, 16, 64)}, decode_bars),
    speed=Speed(
        peer_lines=SDPA_LINES,
        spotlight=Spotlight(
            "Batch × length, bf16",
            "on 16 bits",
            cases={f"{step.batch}×{step.length:,}": step for step in _STEPS},
            for_stages_only={f"{step.batch}×{step.length:,}, FP8": step for step in _FP8_STEPS},
        ),
    ),
    climb=Climb(_PLOT, "One query, "),
    samples=_samples(DecodeCase(2, 301, 64, "fp16", heads=6, kv_heads=2)),
    tracer_notes={"attention/decode": f"{_TRACER_NOTE} {UNEXPLAINED}"},
)

PAGING = Family(
    "paged",
    "one step of decoding, from pages",
    PagedCase(16, 4096, dtype="fp16"),
    (PAGED,),
    unit=Unit.TB_PER_S,
    sizes=_SIZES,
    colors={"attention/paged": "#7A5C99"},
    peers=(CONTIGUOUS,),
    suites={"paged_decode": Suite(_PAGED_STEPS)},
    experiments=(paged_steps_us,),
    variants={
        "attention/paged": Variants(
            PagedCase(16, 4096),
            [
                *(
                    {"warps": warps, "step": step, "splits": 1}
                    for warps in (2, 4, 8)
                    for step in (16, 32)
                ),
                {"warps": 2, "step": 16, "buffers": 4, "splits": 1},
            ],
        )
    },
    checks=Checks(
        "length×head_dim",
        [(333, 128), (1024, 128), (1, 128), (150, 64)],
        functools.partial(PagedCase, 2, heads=8, kv_heads=2),
        switches={"fp8": "FP8 cache"},
        rows_and_columns=("query head", "dimension"),
        row_axis=1,
    ),
    memory=Breakdown(PagedCase(16, 4096), _LONG_CACHES, {"page_size": (16, 64, 256)}, paged_bars),
    speed=Speed(
        peer_lines={CONTIGUOUS: ("#666666", "-"), **SDPA_LINES},
        spotlight=Spotlight(
            "Batch × length, bf16",
            "in shuffled pages of 16",
            cases={
                f"{step.batch}×{step.length:,}" + ", FP8" * step.fp8: step
                for step in _PAGED_STEPS[::2]
            },
            for_stages_only={},
        ),
    ),
    climb=Climb(_PLOT),
    samples=_samples(PagedCase(2, 301, 64, "fp16", heads=6, kv_heads=2)),
    tracer_notes={"attention/paged": _TRACER_NOTE},
)
