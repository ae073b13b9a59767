"""Validation: from the layouts of attention's arguments to the problem that they pose."""

import functools
from dataclasses import dataclass

import torch

from llmspeed_lab.core.layout import (
    Layout,
    LayoutKey,
    check_dtype,
    check_one_device,
    check_out,
    check_rank,
)
from llmspeed_lab.errors import InputError

MAX_HEAD_DIM = 256
MAX_QUERIES = 2**31 - 1  # over all sequences and heads
_INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

OptionsKey = tuple[LayoutKey | None, LayoutKey | None, bool]  # from AttentionOptions.key


@dataclass(frozen=True)
class AttentionProblem:
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    dtype: torch.dtype
    causal: bool = False

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.kv_heads, self.q_len, self.kv_len, self.head_dim


def check_attention(
    q: Layout, k: Layout, v: Layout, out: Layout | None, options: OptionsKey
) -> AttentionProblem:
    starts_key, lens_key, causal = options
    kv_starts, kv_lens = (key and Layout(*key) for key in (starts_key, lens_key))
    for name, layout in {"q": q, "k": k, "v": v}.items():
        check_rank(name, layout, ("batch", "heads", "length", "head_dim"))
        check_dtype(name, layout, q.dtype, like="q")
    check_one_device(q=q, k=k, v=v, kv_starts=kv_starts, kv_lens=kv_lens, out=out)
    _check_shapes(q.shape, k.shape, v.shape)
    batch, heads, q_len, head_dim = q.shape
    for name, bounds in {"kv_starts": kv_starts, "kv_lens": kv_lens}.items():
        if bounds:
            check_per_sequence(name, bounds, batch)
    if out:
        check_dtype("out", out, q.dtype, like="q")
        check_out(out, tuple(q.shape))
    return AttentionProblem(batch, heads, k.shape[1], q_len, k.shape[2], head_dim, q.dtype, causal)


def check_per_sequence(name: str, numbers: Layout, batch: int) -> None:
    if numbers.shape != (batch,) or numbers.dtype not in _INTEGER_DTYPES:
        raise InputError(
            f"{name} is {numbers.dtype} with shape {list(numbers.shape)}, but must hold one "
            f"integer per sequence: shape [{batch}]"
        )


def _check_shapes(q: torch.Size, k: torch.Size, v: torch.Size) -> None:
    (batch, heads, q_len, head_dim), kv_heads = q, k[1]
    if (k[0], k[3]) != (batch, head_dim):
        raise InputError(
            f"k has shape {list(k)}, but must have q's batch and head_dim: "
            f"[{batch}, heads, length, {head_dim}]"
        )
    if v != k:
        raise InputError(f"v has shape {list(v)}, but must have k's shape, {list(k)}")
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise InputError(f"q has {heads} heads, but needs a multiple of k's {kv_heads}")
    if not 1 <= head_dim <= MAX_HEAD_DIM:
        raise InputError(f"q has head_dim {head_dim}, but it must be from 1 to {MAX_HEAD_DIM}")
    if batch * heads * q_len > MAX_QUERIES:
        raise InputError(f"q has shape {list(q)}, but may hold at most {MAX_QUERIES:,} queries")
