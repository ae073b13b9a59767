"""Attention as benchmarks and panels pose it: inputs, FLOPs, bytes and peers."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from llmspeed_lab.core.case import Case, Expected, Inputs, random_normal
from llmspeed_lab.core.peers import EAGER, Peer, those_that_run
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.attention.flex import FLEX, flex_peer
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.families.attention.forward.reference import (
    capped,
    expected_attention,
    masked_softmax,
    padding_of,
)
from llmspeed_lab.families.attention.peers import sdpa_peers


def describe_attention_slack(dtype: str) -> str:
    return (
        f"the effect of rounding its probabilities to {dtype}, plus that of FP32's error in "
        "the scores, which grows with their size."
    )


def joined(parts: Sequence[Expected], dim: int) -> Expected:
    if len(parts) == 1:
        return parts[0]
    return Expected(*(torch.cat(each, dim) for each in zip(*parts, strict=True)))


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
    window: int = 0  # 0 for none
    softcap: float = 0  # 0 for none
    documents: tuple[int, ...] = ()  # lengths, which repeat until they fill a batch of one

    rare_fields = ("window", "softcap", "documents")

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.kv_heads}" if self.group > 1 else self.heads
        shape = f"B={self.batch} H={heads} N={self.length} D={self.head_dim}"
        notes = {
            " causal": self.causal,
            f", window {self.window}": self.window,
            f", soft cap {self.softcap:g}": self.softcap,
            f", documents of {'/'.join(map(str, self.documents))}": self.documents,
        }
        return f"{shape} {self.dtype}" + "".join(note for note, holds in notes.items() if holds)

    @property
    def is_plain(self) -> bool:
        return not (self.window or self.softcap or self.documents)

    @property
    def offsets(self) -> tuple[int, ...]:
        """Where each document begins, and the last one ends."""
        ends = itertools.accumulate(itertools.cycle(self.documents or [max(self.length, 1)]))
        return 0, *itertools.takewhile(lambda end: end < self.length, ends), self.length

    @property
    def mask(self) -> dict[str, Any]:
        """The keywords that hold within a document."""
        given = dict(is_causal=self.causal, window=self.window, softcap=self.softcap)
        return {name: value for name, value in given.items() if value}

    def keywords(self, device: torch.device) -> dict[str, Any]:
        """For a stage."""
        if not self.documents:
            return self.mask
        offsets = _offsets_on(device, self.offsets)
        return self.mask | dict(cu_seqlens_q=offsets, cu_seqlens_k=offsets)

    def each_document(self, *tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
        for start, end in itertools.pairwise(self.offsets):
            yield [each[:, :, start:end] for each in tensors]

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    @property
    def problem(self) -> AttentionProblem:
        sizes = (self.batch, self.heads, self.kv_heads, self.length, self.length, self.head_dim)
        sequences = len(self.offsets) - 1 if self.documents else None
        variant = (self.window, bool(self.softcap), False, sequences)
        return AttentionProblem(*sizes, DTYPES[self.dtype], self.causal, *variant)

    def resized(self, size: int) -> "AttentionCase":
        return replace(self, length=size)

    def sample(self, tile: int, steps: int) -> "AttentionCase":
        return replace(self, batch=1, heads=self.group, length=tile * steps)

    @property
    def flops(self) -> int:
        pairs = 0
        for start, end in itertools.pairwise(self.offsets):
            length = end - start
            width = min(self.window or length, length)
            pairs += length * width - (width * (width - 1) // 2 if self.causal else 0)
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
        if self.documents:
            return lambda q, *rest, **more: fn(q, *rest, **self.keywords(q.device), **more)
        return functools.partial(fn, **self.mask) if self.mask else fn

    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        if not self.is_plain:
            return torch.cat([self._op_by_op(*each) for each in self.each_document(*inputs)], 2)
        q, k, v = inputs
        return scaled_dot_product_attention(
            q, k, v, is_causal=self.causal, enable_gqa=self.group > 1
        )

    def expected(self, *inputs: torch.Tensor) -> Expected:
        parts = [
            expected_attention(q, k, v, **self.mask) for q, k, v in self.each_document(*inputs)
        ]
        return joined(parts, 2)

    def describe_slack(self) -> str:
        return describe_attention_slack(self.dtype)

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        if self.is_plain:
            return sdpa_peers(self.pytorch, inputs, with_unfused)
        peers = those_that_run({FLEX: self._flex(inputs[0].device)}, inputs)
        if with_unfused or not peers:
            peers |= those_that_run({EAGER: self.pytorch}, inputs)
        return peers

    def _flex(self, device: torch.device) -> Peer:
        mask: dict[str, Any] = dict(causal=self.causal, window=self.window, softcap=self.softcap)
        return flex_peer(
            self.length, device, offsets=self.offsets if self.documents else None, **mask
        )

    def _op_by_op(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """As a model's eager attention is written, with the softmax in FP32 or better."""
        k, v = (x.repeat_interleave(self.group, 1) for x in (k, v))
        scores = capped(q @ k.mT * self.head_dim**-0.5, self.softcap or None)
        scores = scores.to(torch.promote_types(q.dtype, torch.float32))
        weights = masked_softmax(
            scores, padding_of(k, None, None), self.causal, 0, self.window or None
        )
        return weights.to(q.dtype) @ v

    def _bytes_of(self, heads: int) -> int:
        return self.batch * heads * self.length * self.head_dim * DTYPES[self.dtype].itemsize


@functools.lru_cache(maxsize=64)
def _offsets_on(device: torch.device, offsets: tuple[int, ...]) -> torch.Tensor:
    """Made once, as a training step makes them for all its layers."""
    return torch.tensor(offsets, dtype=torch.int32, device=device)
