"""Attention in float64, and how far from that a kernel may be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.case import Expected, summation_error

_SCORES_AT_ONCE = 2**26  # half a gigabyte in float64


def padding_of(
    k: torch.Tensor, kv_starts: torch.Tensor | None, kv_lens: torch.Tensor | None
) -> torch.Tensor:
    """Booleans [B, 1, 1, Nkv]."""
    batch, _, kv_len, _ = k.shape
    keys = torch.arange(kv_len, device=k.device)
    padding = torch.zeros(batch, 1, 1, kv_len, dtype=torch.bool, device=k.device)
    if kv_starts is not None:
        padding |= keys < kv_starts.view(-1, 1, 1, 1)
    if kv_lens is not None:
        padding |= keys >= kv_lens.view(-1, 1, 1, 1)
    return padding


def capped(scores: torch.Tensor, softcap: float | None) -> torch.Tensor:
    return scores if softcap is None else softcap * torch.tanh(scores / softcap)


def masked_softmax(
    scores: torch.Tensor,
    padding: torch.Tensor,
    is_causal: bool,
    causal_offset: int,
    window: int | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Overwrites `scores`. A row that sees no key gets zeros, and not NaN."""
    hidden = padding
    if is_causal:
        queries, keys = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
        hidden = hidden | (keys > queries[:, None] + causal_offset)
        if window is not None:
            hidden = hidden | (keys <= queries[:, None] + (causal_offset - window))
    scores.masked_fill_(hidden, -math.inf)
    if sinks is None:
        return scores.softmax(-1).masked_fill(hidden, 0)
    column = sinks.detach().to(scores.dtype).view(-1, 1, 1).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1].masked_fill(hidden, 0)


def sink_error(sinks: torch.Tensor | None) -> torch.Tensor | float:
    """A sink is a score too, so FP32's error grows with its size."""
    if sinks is None:
        return 0
    return summation_error(1) * sinks.detach().double().abs().nan_to_num(posinf=0).view(-1, 1, 1)


@dataclass(frozen=True)
class Mask:
    """The keywords of `flash_attention` that decide the probabilities."""

    is_causal: bool = False
    causal_offset: int = 0
    kv_starts: torch.Tensor | None = None
    kv_lens: torch.Tensor | None = None
    window: int | None = None
    softcap: float | None = None
    sinks: torch.Tensor | None = None

    def for_each_head(self, x: torch.Tensor, group: int) -> torch.Tensor:
        """Keys or values in float64, with zeros for padding, and a copy for each query head."""
        padding = padding_of(x, self.kv_starts, self.kv_lens)
        return x.double().masked_fill(padding.mT, 0).repeat_interleave(group, 1)

    def slices(
        self, q: torch.Tensor, k: torch.Tensor, most_scores: int
    ) -> Iterator[tuple[slice, slice]]:
        """Some queries at a time, each with keys that include all that they see."""
        (batch, heads, q_len, _), kv_len, window = q.shape, k.shape[2], self.window
        most_pairs = most_scores // max(batch * heads, 1)
        step = most_pairs // max(kv_len, 1)
        if window is not None:
            step = max(step, min(most_pairs // (2 * window), window))
        for first in range(0, q_len if k.numel() else 0, step := max(step, 1)):
            start, end = 0, kv_len
            if self.is_causal:
                end = max(first + step + self.causal_offset, 0)
                start = 0 if window is None else max(first + self.causal_offset - window, 0)
            yield slice(first, first + step), slice(min(start, kv_len), min(end, kv_len))

    def softmax(
        self, scores: torch.Tensor, k: torch.Tensor, rows: slice, keys: slice
    ) -> torch.Tensor:
        """Of one slice's scores, which it overwrites. `k` is all the keys."""
        padding = padding_of(k, self.kv_starts, self.kv_lens)[..., keys]
        offset = self.causal_offset + rows.start - keys.start
        return masked_softmax(scores, padding, self.is_causal, offset, self.window, self.sinks)


def expected_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    **options: Any,
) -> Expected:
    """The formula in float64, with a mask of its own, a slice of the queries at a time."""
    _, heads, _, head_dim = q.shape
    kv_len, group = k.shape[2], heads // max(k.shape[1], 1)
    scale = head_dim**-0.5 if scale is None else scale
    weight_epsilon = torch.finfo(q.dtype).eps

    mask = Mask(is_causal, **options)
    k, v = (mask.for_each_head(x, group) for x in (k, v))

    exact = torch.zeros(q.shape, dtype=torch.float64, device=q.device)
    slack = torch.zeros_like(exact)
    if k.numel() == 0:
        return Expected(exact, slack)
    longest_key = k.norm(dim=-1, keepdim=True).amax(dim=2, keepdim=True)
    for rows, keys in mask.slices(q, k, _SCORES_AT_ONCE):
        scaled_q, values = q[:, :, rows].double() * scale, v[:, :, keys]
        weights = mask.softmax(capped(scaled_q @ k[:, :, keys].mT, mask.softcap), k, rows, keys)
        exact[:, :, rows] = out = weights @ values

        # An absolute error in a score is a relative error in its weight.
        score_error = summation_error(head_dim) * scaled_q.norm(dim=-1, keepdim=True) * longest_key
        score_error += sink_error(mask.sinks)
        in_fp32 = (score_error + summation_error(kv_len)) * (weights @ values.abs())
        # Weights may be rounded to the inputs' dtype: independently, or all in the same way.
        rounding = weight_epsilon * (2 * (weights.square_() @ values.square()).sqrt() + out.abs())
        slack[:, :, rows] = in_fp32 + rounding
    return Expected(exact, slack)
