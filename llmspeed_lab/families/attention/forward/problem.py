"""Validation: from the layouts of attention's arguments to the problem that they pose."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch

from llmspeed_lab.core.layout import (
    Layout,
    LayoutKey,
    check_dtype,
    check_one_device,
    check_out,
    check_rank,
    check_shape,
)
from llmspeed_lab.errors import InputError

MAX_HEAD_DIM = 256
MAX_QUERIES = 2**31 - 1  # over all sequences and heads
_INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_SINK_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)

_Optional = LayoutKey | None
# From AttentionOptions.key: the layouts of its tensors, and then `causal`, `window` and `capped`.
OptionsKey = tuple[_Optional, _Optional, _Optional, _Optional, _Optional, bool, int, bool]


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
    window: int = 0  # 0 for none
    capped: bool = False
    has_sinks: bool = False
    sequences: int | None = None  # if they are packed, and then `batch` is 1
    padded: bool = False  # it has kv_starts or kv_lens

    @property
    def is_packed(self) -> bool:
        return self.sequences is not None

    @property
    def variant(self) -> dict[str, int]:
        """The switches of cuda/attention/variants.cuh that are on."""
        switches = {
            "HAS_WINDOW": self.window,
            "HAS_SOFTCAP": self.capped,
            "HAS_SINKS": self.has_sinks,
            "IS_PACKED": self.is_packed,
        }
        return {name: 1 for name, is_on in switches.items() if is_on}

    def most_keys_for(self, queries: int) -> int:
        """That so many neighbouring queries can see between them."""
        return min(self.kv_len, self.window + queries - 1) if self.window else self.kv_len

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.kv_heads, self.q_len, self.kv_len, self.head_dim


def with_each_variant(head_dims: Iterable[int], dtype: torch.dtype) -> Iterator[AttentionProblem]:
    """For the compile checks: all the switches together, and at the usual width each alone."""
    if dtype == torch.bfloat16:  # which takes the registers that float16 does
        return
    for head_dim in head_dims:
        plain = AttentionProblem(1, 32, 8, 16384, 16384, head_dim, dtype, causal=True)
        yield replace(plain, window=4096, capped=True, has_sinks=True, sequences=8)
        if head_dim == 128:
            yield replace(plain, window=4096)
            yield replace(plain, capped=True)
            yield replace(plain, sequences=8)


def check_attention(
    q: Layout, k: Layout, v: Layout, out: Layout | None, options: OptionsKey
) -> AttentionProblem:
    kv_starts, kv_lens, sinks, q_offsets, k_offsets = (key and Layout(*key) for key in options[:5])
    causal, window, capped = options[5:]
    for name, layout in {"q": q, "k": k, "v": v}.items():
        check_rank(name, layout, ("batch", "heads", "length", "head_dim"))
        check_dtype(name, layout, q.dtype, like="q")
    check_one_device(q=q, k=k, v=v, kv_starts=kv_starts, kv_lens=kv_lens, sinks=sinks, out=out)
    _check_shapes(q.shape, k.shape, v.shape)
    batch, heads, q_len, head_dim = q.shape
    for name, bounds in {"kv_starts": kv_starts, "kv_lens": kv_lens}.items():
        if bounds:
            check_per_sequence(name, bounds, batch)
    if out:
        check_dtype("out", out, q.dtype, like="q")
        check_out(out, tuple(q.shape))
    if sinks and (sinks.shape != (heads,) or sinks.dtype not in _SINK_DTYPES):
        raise InputError(
            f"sinks is {sinks.dtype} with shape {list(sinks.shape)}, but must hold one float per "
            f"query head: shape [{heads}]"
        )
    sequences = None
    if q_offsets or k_offsets:
        if batch != 1 or kv_starts or kv_lens or not (q_offsets and k_offsets):
            raise InputError("packed sequences need both offsets, a batch of 1, and no padding")
        sequences = _count_sequences(q_offsets, k_offsets, q.device)
    sizes = (batch, heads, k.shape[1], q_len, k.shape[2], head_dim)
    padded = bool(kv_starts or kv_lens)
    return AttentionProblem(*sizes, q.dtype, causal, window, capped, bool(sinks), sequences, padded)


def check_window_is_causal(window: int | None, is_causal: bool) -> None:
    """Not for decoding, whose one query is the last by definition."""
    if window and not is_causal:
        raise InputError(f"window is {window}, which needs is_causal=True")


def check_per_sequence(name: str, numbers: Layout, batch: int) -> None:
    if numbers.shape != (batch,) or numbers.dtype not in _INTEGER_DTYPES:
        raise InputError(
            f"{name} is {numbers.dtype} with shape {list(numbers.shape)}, but must hold one "
            f"integer per sequence: shape [{batch}]"
        )


def _count_sequences(q_offsets: Layout, k_offsets: Layout, device: torch.device) -> int:
    for name, offsets in {"cu_seqlens_q": q_offsets, "cu_seqlens_k": k_offsets}.items():
        if len(offsets.shape) != 1 or 0 in offsets.shape or offsets.dtype not in _INTEGER_DTYPES:
            raise InputError(
                f"{name} is {offsets.dtype} with shape {list(offsets.shape)}, but must hold "
                "integers: where each sequence begins, and then where the last one ends"
            )
        check_rank(name, offsets, ("sequences + 1",))
        if offsets.device not in (device, torch.device("cpu")):
            raise InputError(f"{name} is on {offsets.device}, but q is on {device}")
    check_shape("cu_seqlens_k", k_offsets, q_offsets.shape)
    return q_offsets.shape[0] - 1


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
