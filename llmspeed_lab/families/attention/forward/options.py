"""What an attention call is told besides q, k and v, from the public functions down to a launch."""

import operator
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.core.layout import layout_key
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.problem import AttentionProblem, OptionsKey

# How the registered ops declare the fields below, in their order. Decoding has no causal mask.
DECODE_SCHEMA = "Tensor? kv_starts, Tensor? kv_lens, float? scale"
SCHEMA = f"{DECODE_SCHEMA}, bool is_causal, SymInt causal_offset"


class AttentionOptions(NamedTuple):
    """`flash_attention` says what each means."""

    kv_starts: torch.Tensor | None = None
    kv_lens: torch.Tensor | None = None
    scale: float | None = None
    is_causal: bool = False
    causal_offset: int = 0

    def tensors(self) -> dict[str, torch.Tensor | None]:
        return {"kv_starts": self.kv_starts, "kv_lens": self.kv_lens}

    def key(self) -> OptionsKey:
        """All that a plan may depend on."""
        starts, lens, _, is_causal, _ = self
        return (
            None if starts is None else layout_key("kv_starts", starts),
            None if lens is None else layout_key("kv_lens", lens),
            bool(is_causal),
        )

    def for_dispatcher(self) -> "AttentionOptions":
        """Of the types that SCHEMA names."""
        starts, lens, scale, is_causal, offset = self
        return AttentionOptions(
            starts,
            lens,
            None if scale is None else as_factor("scale", scale),
            bool(is_causal),
            _as_offset(offset) if is_causal else 0,
        )

    def for_kernel(self, p: AttentionProblem) -> "AttentionOptions":
        """The offset is clamped to where it stops mattering: no key is seen, or every one."""
        starts, lens, scale, is_causal, offset = self
        fields = (
            None if starts is None else _as_bounds(starts),
            None if lens is None else _as_bounds(lens),
            p.head_dim**-0.5 if scale is None else as_factor("scale", scale),
            is_causal,
            max(-p.q_len, min(_as_offset(offset), p.kv_len)) if is_causal else p.kv_len,
        )
        return tuple.__new__(AttentionOptions, fields)  # in half the constructor's time


def _as_bounds(bounds: torch.Tensor) -> torch.Tensor:
    is_ready = bounds.dtype is torch.int64 and bounds.is_contiguous()  # quicker than converting
    return bounds if is_ready else bounds.long().contiguous()


def _as_offset(causal_offset: Any) -> int:
    if isinstance(causal_offset, (int, torch.SymInt)):
        return causal_offset  # type: ignore[return-value]  # a compiler's symbol has to stay one
    if isinstance(causal_offset, torch.Tensor) or not hasattr(causal_offset, "__index__"):
        raise InputError(f"causal_offset is a {type(causal_offset).__name__}, but must be an int")
    return operator.index(causal_offset)
