"""The cases on which the attention stages are timed."""

from dataclasses import replace
from typing import Annotated, Literal

from llmspeed_lab.core.layout import MAX_SIZE
from llmspeed_lab.core.suites import Option, Suite, Variants
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.problem import MAX_HEAD_DIM

USUAL_HEAD_DIMS = (64, 128)


def small_attention(
    length: int, dtype: str, head_dim: int = 64, causal: bool = False
) -> AttentionCase:
    return AttentionCase(2, 8, length, head_dim, dtype, causal)


SMALL_ATTENTION = [small_attention(length, "fp16") for length in (512, 1024, 2048, 4096, 8192)]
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

_LONG = AttentionCase(1, 32, 16384, 128, "bf16", causal=True, group=4)
MASKED_ATTENTION = [
    *(replace(_LONG, window=window) for window in (128, 512, 1024, 4096)),
    replace(_LONG, documents=(1300,)),
    replace(_LONG, documents=(90, 700, 35, 260, 5200, 410)),
    replace(_LONG, softcap=50),
]

_FASTEST = ("attention/flash_mma", "attention/flash_hopper")
SUITES = {
    "small_attention": Suite(SMALL_ATTENTION, _FASTEST),
    "large_attention": Suite(LARGE_ATTENTION, _FASTEST),
    "model_attention": Suite(MODEL_ATTENTION, _FASTEST),
    "masked_attention": Suite(MASKED_ATTENTION, ("attention/flash_hopper",)),
}

HEADLINE = small_attention(4096, "fp16")
VARIANTS = {
    "attention/tiled": Variants(HEADLINE, [{"block_q": block_q} for block_q in (16, 32, 64)]),
    "attention/flash": Variants(HEADLINE, [{"block_q": block_q} for block_q in (16, 32, 64)]),
    "attention/flash_mma": Variants(
        HEADLINE,
        [dict(block_q=q, block_kv=kv) for q, kv in ((64, 32), (64, 64), (128, 32), (128, 64))],
    ),
    "attention/flash_hopper": Variants.one_change_each(
        HEADLINE,
        dict(block_q=128, block_kv=128, overlap=1, take_turns=1, lazy_rescale=1, persistent=1),
        dict(block_q=64, block_kv=64, overlap=0, take_turns=0, lazy_rescale=0, persistent=0),
    ),
}


def chosen_cases(
    seq_lengths: Annotated[
        list[int] | None, Option(min=1, max=MAX_SIZE, show_default="512 1024 2048 4096")
    ] = None,
    batch_size: Annotated[int, Option(min=1, max=MAX_SIZE)] = 2,
    num_heads: Annotated[int, Option(min=1, max=MAX_SIZE)] = 8,
    head_dim: Annotated[int, Option(min=1, max=MAX_HEAD_DIM)] = 64,
    dtype: Literal["fp32", "fp16", "bf16"] = "fp16",
    causal: bool = False,
) -> list[AttentionCase]:
    """Time, TFLOP/s, speedup over each SDPA backend, and memory saved by not storing the scores."""
    return [
        AttentionCase(batch_size, num_heads, length, head_dim, dtype, causal)
        for length in seq_lengths or (512, 1024, 2048, 4096)
    ]
