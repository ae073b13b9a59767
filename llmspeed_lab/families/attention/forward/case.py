"""Attention's reference, tolerance, FLOPs and bytes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.core.case import Case, Expected, Inputs, random_normal, summation_error
from llmspeed_lab.core.peers import Peer
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.families.attention.peers import sdpa_peers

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
        return scores.softmax(-1).masked_fill_(hidden, 0)
    column = sinks.to(scores.dtype).view(-1, 1, 1).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, column], -1).softmax(-1)[..., :-1].masked_fill(hidden, 0)


def expected_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    is_causal: bool = False,
    *,
    causal_offset: int = 0,
    kv_starts: torch.Tensor | None = None,
    kv_lens: torch.Tensor | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> Expected:
    """The formula in float64, with a mask of its own, a slice of the queries at a time."""
    batch, heads, q_len, head_dim = q.shape
    kv_len, group = k.shape[2], heads // max(k.shape[1], 1)
    scale = head_dim**-0.5 if scale is None else scale
    weight_epsilon = torch.finfo(q.dtype).eps

    padding = padding_of(k, kv_starts, kv_lens)
    k, v = (x.double().masked_fill(padding.mT, 0).repeat_interleave(group, 1) for x in (k, v))

    exact = torch.zeros(q.shape, dtype=torch.float64, device=q.device)
    slack = torch.zeros_like(exact)
    if k.numel() == 0:
        return Expected(exact, slack)
    longest_key = k.norm(dim=-1, keepdim=True).amax(dim=2, keepdim=True)
    step = max(1, _SCORES_AT_ONCE // (batch * heads * kv_len))
    for first in range(0, q_len, step):
        rows = slice(first, first + step)
        scaled_q = q[:, :, rows].double() * scale
        scores = capped(scaled_q @ k.mT, softcap)
        weights = masked_softmax(scores, padding, is_causal, first + causal_offset, window, sinks)
        exact[:, :, rows] = out = weights @ v

        # An absolute error in a score is a relative error in its weight.
        score_error = summation_error(head_dim) * scaled_q.norm(dim=-1, keepdim=True) * longest_key
        in_fp32 = (score_error + summation_error(kv_len)) * (weights @ v.abs())
        # Weights may be rounded to the inputs' dtype: independently, or all in the same way.
        rounding = weight_epsilon * (2 * (weights.square_() @ v.square()).sqrt() + out.abs())
        slack[:, :, rows] = in_fp32 + rounding
    return Expected(exact, slack)


def describe_attention_slack(dtype: str) -> str:
    return (
        f"the effect of rounding its weights to {dtype}, plus that of FP32's error in the "
        "scores, which grows with their size."
    )


@dataclass(frozen=True)
class AttentionCase(Case):
    """Self-attention: as many keys as queries."""

    batch: int
    heads: int
    length: int
    head_dim: int
    dtype: str = "fp16"
    causal: bool = False
    group: int = 1  # query heads per key head
    token_major: bool = False  # the inputs are views of [B, N, H, D] tensors, as in a model

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.kv_heads}" if self.group > 1 else self.heads
        shape = f"B={self.batch} H={heads} N={self.length} D={self.head_dim}"
        return f"{shape} {self.dtype}" + (" causal" if self.causal else "")

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    @property
    def problem(self) -> AttentionProblem:
        sizes = (self.batch, self.heads, self.kv_heads, self.length, self.length, self.head_dim)
        return AttentionProblem(*sizes, DTYPES[self.dtype], self.causal)

    def resized(self, size: int) -> "AttentionCase":
        return replace(self, length=size)

    def sample(self, tile: int, steps: int) -> "AttentionCase":
        return replace(self, batch=1, heads=self.group, length=tile * steps)

    @property
    def flops(self) -> int:
        pairs = self.length * (self.length + 1) // 2 if self.causal else self.length**2
        return 4 * self.batch * self.heads * pairs * self.head_dim

    @property
    def input_bytes(self) -> int:
        return self._bytes_of(self.heads + 2 * self.kv_heads)

    @property
    def output_bytes(self) -> int:
        return self._bytes_of(self.heads)

    @property
    def score_bytes(self) -> int:
        return self.batch * self.heads * self.length**2 * 4

    def saved_bytes(self, peak_bytes: int) -> int:
        """What storing every score in FP32 would take, less what the call took."""
        return self.output_bytes + self.score_bytes - peak_bytes

    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        middles = [(heads, self.length) for heads in (self.heads, self.kv_heads, self.kv_heads)]
        order = -1 if self.token_major else 1
        shapes = [(self.batch, *middle[::order], self.head_dim) for middle in middles]
        inputs = random_normal(shapes, DTYPES[self.dtype], device, seed, scale)
        return tuple(x.transpose(1, 2) for x in inputs) if self.token_major else inputs

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        return functools.partial(fn, is_causal=True) if self.causal else fn

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        q, k, v = inputs
        return scaled_dot_product_attention(
            q, k, v, is_causal=self.causal, enable_gqa=self.group > 1
        )

    def expected(self, *inputs: torch.Tensor) -> Expected:
        q, k, v = inputs
        return expected_attention(q, k, v, is_causal=self.causal)

    def describe_slack(self) -> str:
        return describe_attention_slack(self.dtype)

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        return sdpa_peers(self.pytorch, inputs, with_unfused)

    def _bytes_of(self, heads: int) -> int:
        return self.batch * heads * self.length * self.head_dim * DTYPES[self.dtype].itemsize
