"""What an attention call is told besides q, k and v, from the public functions down to a launch."""

import operator
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.core.layout import layout_key
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.packing import offsets_for_kernel
from llmspeed_lab.families.attention.forward.problem import AttentionProblem, OptionsKey

# How the registered ops declare the fields below, in their order. Decoding has no causal mask.
DECODE_SCHEMA = "Tensor? kv_starts, Tensor? kv_lens, float? scale"
VARIANTS_SCHEMA = "SymInt? window=None, float? softcap=None, Tensor? sinks=None"
SCHEMA = (
    f"{DECODE_SCHEMA}, bool is_causal, SymInt causal_offset, {VARIANTS_SCHEMA}, "
    "Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_k=None"
)

_LEAST_SOFTCAP, _MOST_SOFTCAP = 1e-12, 1e30  # between these, FP32 holds scale / softcap


class AttentionOptions(NamedTuple):
    """`flash_attention` and `packed_attention` say what each means."""

    kv_starts: torch.Tensor | None = None
    kv_lens: torch.Tensor | None = None
    scale: float | None = None
    is_causal: bool = False
    causal_offset: int = 0
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None
    cu_seqlens_q: torch.Tensor | None = None  # with these, the batch is one row of many sequences
    cu_seqlens_k: torch.Tensor | None = None

    def tensors(self) -> dict[str, torch.Tensor | None]:
        return {
            "kv_starts": self.kv_starts,
            "kv_lens": self.kv_lens,
            "sinks": self.sinks,
            "cu_seqlens_q": self.cu_seqlens_q,
            "cu_seqlens_k": self.cu_seqlens_k,
        }

    def key(self) -> OptionsKey:
        """All that a plan may depend on."""
        starts, lens, _, is_causal, _, window, softcap, sinks, q_offsets, k_offsets = self
        return (
            None if starts is None else layout_key("kv_starts", starts),
            None if lens is None else layout_key("kv_lens", lens),
            None if sinks is None else layout_key("sinks", sinks),
            None if q_offsets is None else layout_key("cu_seqlens_q", q_offsets),
            None if k_offsets is None else layout_key("cu_seqlens_k", k_offsets),
            bool(is_causal),
            0 if window is None else _as_window(window),
            softcap is not None,
        )

    def for_dispatcher(self) -> "AttentionOptions":
        """Of the types that SCHEMA names."""
        starts, lens, scale, is_causal, offset, window, softcap, sinks, q_offsets, k_offsets = self
        return AttentionOptions(
            starts,
            lens,
            None if scale is None else as_factor("scale", scale),
            bool(is_causal),
            _as_int("causal_offset", offset) if is_causal else 0,
            None if window is None else _as_window(window),
            None if softcap is None else _as_softcap(softcap),
            sinks,
            q_offsets,
            k_offsets,
        )

    def for_kernel(self, p: AttentionProblem) -> "AttentionOptions":
        """As AttentionParams has them: 0 stands for no window and for no cap."""
        starts, lens, scale, _, offset, _, softcap, sinks, q_offsets, k_offsets = self
        fields = (
            None if starts is None else _as_bounds(starts),
            None if lens is None else _as_bounds(lens),
            p.head_dim**-0.5 if scale is None else as_factor("scale", scale),
            p.causal,
            *_clamped_band(p, offset),
            0.0 if softcap is None else _as_softcap(softcap),
            None if sinks is None else sinks.float().contiguous(),
            q_offsets,
            k_offsets,
        )
        return tuple.__new__(AttentionOptions, fields)  # in half the constructor's time

    def for_packed_kernel(self, p: AttentionProblem, device: torch.device) -> "AttentionOptions":
        """The same, with the offsets checked and on `device`."""
        q_offsets, k_offsets = offsets_for_kernel(self.cu_seqlens_q, self.cu_seqlens_k, p, device)
        return self.for_kernel(p)._replace(cu_seqlens_q=q_offsets, cu_seqlens_k=k_offsets)


def _clamped_band(p: AttentionProblem, causal_offset: Any) -> tuple[int, int]:
    """The offset and the window. Both edges stop where no key is seen, or every one."""
    if p.is_packed:
        return 0 if p.causal else max(p.q_len, p.kv_len), min(p.window, p.kv_len)
    if not p.causal:
        return p.kv_len, p.window and min(p.window, p.kv_len)  # only decoding has such a window
    offset = _as_int("causal_offset", causal_offset)
    right = max(-p.q_len, min(offset, p.kv_len))
    return right, p.window and right - max(-p.q_len, min(offset - p.window, p.kv_len))


def _as_bounds(bounds: torch.Tensor) -> torch.Tensor:
    is_ready = bounds.dtype is torch.int64 and bounds.is_contiguous()  # quicker than converting
    return bounds if is_ready else bounds.long().contiguous()


def _as_int(name: str, value: Any) -> int:
    if isinstance(value, (int, torch.SymInt)):
        return value  # type: ignore[return-value]  # a compiler's symbol has to stay one
    if isinstance(value, torch.Tensor) or not hasattr(value, "__index__"):
        raise InputError(f"{name} is a {type(value).__name__}, but must be an int")
    return operator.index(value)


def _as_window(window: Any) -> int:
    if isinstance(window, bool) or (keys := _as_int("window", window)) < 1:
        raise InputError(f"window is {window}, but must be 1 key or more, or None for no window")
    return keys


def _as_softcap(softcap: Any) -> float:
    cap = as_factor("softcap", softcap)
    if not _LEAST_SOFTCAP <= cap <= _MOST_SOFTCAP:
        raise InputError(
            f"softcap is {softcap}, but must be from {_LEAST_SOFTCAP} to {_MOST_SOFTCAP}, or None "
            "for no cap"
        )
    return cap
