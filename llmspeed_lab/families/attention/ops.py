"""Scaled dot-product attention."""

from collections.abc import Sequence
from typing import Any

import torch

from llmspeed_lab.core.dispatch import needs_dispatcher
from llmspeed_lab.families.attention.decode.call import run_decode
from llmspeed_lab.families.attention.decode.ladder import DECODE, PAGED
from llmspeed_lab.families.attention.flash import run_flash
from llmspeed_lab.families.attention.forward.call import run_attention
from llmspeed_lab.families.attention.forward.ladder import NAIVE, TILED
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.packing import as_offsets, check_packed_shapes
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.library import (
    FLASH_ATTENTION,
    NAIVE_ATTENTION,
    TILED_ATTENTION,
    dispatch_attention,
    dispatch_decode,
)


def flash_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    *,
    causal_offset: int = 0,
    kv_starts: torch.Tensor | None = None,
    kv_lens: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    return_lse: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> Any:
    """`softmax(scale * q @ k^T) @ v`, in memory that grows only linearly with the length.

    A query that sees no key gets zeros. Unless `out` is given, q, k, v and the sinks get
    gradients, through the log-sum-exp too.

    Args:
        q: [B, Hq, Nq, D], with D up to 256; float32, float16 or bfloat16; any strides.
        k: [B, Hkv, Nkv, D]. Hq is a multiple of Hkv: neighbouring query heads share a key head.
        v: Like `k`.
        scale: By default `1 / sqrt(D)`.
        is_causal: Query i sees only the keys j <= i + causal_offset.
        causal_offset: 0 is PyTorch's rule, and Nkv - Nq continues a cache.
        kv_starts: Integers [B]. Keys before `kv_starts[b]` are padding.
        kv_lens: Integers [B]. Keys from `kv_lens[b]` on are padding. Both are clamped to
            [0, Nkv], and padding may hold anything, NaN included.
        out: Where to put the result. It may not overlap an input.
        return_lse: Also return each query's natural log-sum-exp of scores: float32 [B, Hq, Nq],
            and -inf where no key is seen. A sink counts as a score.
        window: With `is_causal`, query i sees only the keys j > i + causal_offset - window: that
            many, its own included. Tiles outside the window are never loaded.
        softcap: Scores become `softcap * tanh(scale * q @ k^T / softcap)`.
        sinks: Floats [Hq]. Each row's softmax has one more score, its head's, with no value.
    """
    mask = (kv_starts, kv_lens, scale, is_causal, causal_offset, window)
    return _flash(q, k, v, AttentionOptions(*mask, softcap, sinks), out, return_lse)


def packed_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens_q: torch.Tensor | Sequence[int],
    cu_seqlens_k: torch.Tensor | Sequence[int],
    scale: float | None = None,
    is_causal: bool = False,
    *,
    window: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """`flash_attention`, gradients included, for sequences of any lengths that lie end to end.

    Offsets on the host must rise from 0 to the number of tokens. Those on the GPU are never waited
    for: each is clamped to between the one before it and the number of tokens, and a token that is
    then in no sequence gets zeros.

    Args:
        q: [total_q, Hq, D].
        k: [total_k, Hkv, D].
        v: Like `k`.
        cu_seqlens_q: Integers [B + 1]. Sequence b has `q[cu_seqlens_q[b] : cu_seqlens_q[b + 1]]`,
            which may be empty.
        cu_seqlens_k: The same for `k` and `v`.
        is_causal: The mask ends at each sequence's last key: the last query sees them all.
    """
    check_packed_shapes(q, k, v)
    offsets = as_offsets("cu_seqlens_q", cu_seqlens_q), as_offsets("cu_seqlens_k", cu_seqlens_k)
    options = AttentionOptions(None, None, scale, is_causal, 0, window, softcap, sinks, *offsets)
    q, k, v = (x.unsqueeze(0).transpose(1, 2) for x in (q, k, v))
    out: torch.Tensor = _flash(q, k, v, options, None, False)
    return out.transpose(1, 2).squeeze(0)


def _flash(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    options: AttentionOptions,
    out: torch.Tensor | None,
    return_lse: bool,
) -> Any:
    sinks = options.sinks
    if needs_dispatcher(out, q, k, v) or (sinks is not None and needs_dispatcher(out, q, k, sinks)):
        return dispatch_attention(FLASH_ATTENTION, q, k, v, options, out, return_lse)
    return run_flash(q, k, v, options, out, return_lse)


def decode_attention(
    q: torch.Tensor,
    k_cache: torch.Tensor | Fp8Cache,
    v_cache: torch.Tensor | Fp8Cache,
    kv_lens: torch.Tensor | None = None,
    scale: float | None = None,
    *,
    kv_starts: torch.Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
) -> torch.Tensor:
    """`flash_attention` for one query per head, over a cache that may be in FP8, and in pages.

    The lengths are read on the GPU, so one CUDA graph serves every step of a growing cache.

    Args:
        q: [B, Hq, 1, D], with D 64, 128 or 256; float16 or bfloat16.
        k_cache: [B, Hkv, N, D] in q's dtype, or an `Fp8Cache` of that shape, which is not copied.
        v_cache: Of the same shape and kind.
        kv_lens: Integers [B]: how many of the N places each sequence has filled.
        window: The query sees only the last so many of those keys, its own included.
        block_table: int32 or int64 [B, pages per sequence]. The caches are then pools of
            [pages, Hkv, page_size, D], with page_size a power of two from 16, and token t of
            sequence b is in slot t % page_size of page `block_table[b, t // page_size]`. Entries
            and slots that hold no visible key may hold anything. Any other id outside the pool is
            an error on the CPU. On a GPU, where looking would mean waiting, it is clamped.
    """
    options = AttentionOptions(kv_starts, kv_lens, scale, False, 0, window, softcap, sinks)
    if needs_dispatcher(None, q, k_cache, v_cache):
        return dispatch_decode(q, k_cache, v_cache, options, block_table)
    stage = DECODE if block_table is None else PAGED
    result: torch.Tensor = run_decode(stage, q, k_cache, v_cache, options, block_table=block_table)
    return result


def naive_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    *,
    causal_offset: int = 0,
    kv_starts: torch.Tensor | None = None,
    kv_lens: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The result of `flash_attention`, by way of a float32 [B, Hq, Nq, Nkv] matrix of scores."""
    options = AttentionOptions(kv_starts, kv_lens, scale, is_causal, causal_offset)
    result: torch.Tensor = (
        dispatch_attention(NAIVE_ATTENTION, q, k, v, options, out)
        if needs_dispatcher(out, q, k, v)
        else run_attention((NAIVE,), q, k, v, options, out)
    )
    return result


def tiled_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    *,
    causal_offset: int = 0,
    kv_starts: torch.Tensor | None = None,
    kv_lens: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """The result of `flash_attention`, by way of an Nq x Nkv matrix in the inputs' dtype."""
    options = AttentionOptions(kv_starts, kv_lens, scale, is_causal, causal_offset)
    result: torch.Tensor = (
        dispatch_attention(TILED_ATTENTION, q, k, v, options, out)
        if needs_dispatcher(out, q, k, v)
        else run_attention((TILED,), q, k, v, options, out)
    )
    return result
