"""Prefill: the prompts' tokens are packed end to end, and taken in chunks of bounded size."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.forward import hidden_states
from llmspeed_lab.engine.kernels.rope import rope_and_cache
from llmspeed_lab.engine.state import Cache, LayerCache, Tokens
from llmspeed_lab.engine.weights import Layer, Weights
from llmspeed_lab.families.attention import Fp8Cache, dequantize_kv_fp8, flash_attention

Prompt = Sequence[int]


class Span(NamedTuple):
    """The part of one prompt that lies in a chunk."""

    sequence: int
    start: int  # in the prompt
    stop: int
    first_row: int  # in the chunk

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + self.stop - self.start)


def chunks_of(prompts: Sequence[Prompt], size: int) -> Iterator[list[Span]]:
    chunk: list[Span] = []
    for sequence, prompt in enumerate(prompts):
        start = 0
        while start < len(prompt):
            filled = chunk[-1].rows.stop if chunk else 0
            chunk.append(Span(sequence, start, min(len(prompt), start + size - filled), filled))
            start = chunk[-1].stop
            if chunk[-1].rows.stop == size:
                yield chunk
                chunk = []
    if chunk:
        yield chunk


def read_chunk(
    weights: Weights,
    cache: tuple[LayerCache, ...],
    rope: Tensor,
    prompts: Sequence[Prompt],
    chunk: Sequence[Span],
) -> Tensor:
    """Adds its tokens to the cache, and returns their final hidden states."""
    table = np.empty((len(Tokens._fields), chunk[-1].rows.stop), np.int64)
    for span in chunk:
        ids, sequences, positions = table[:, span.rows]
        ids[:] = prompts[span.sequence][span.start : span.stop]
        sequences[:], positions[:] = span.sequence, np.arange(span.start, span.stop)
    tokens = Tokens(*torch.from_numpy(table).to(rope.device))
    attention = functools.partial(_attend, weights.config, rope, tokens, chunk)
    return hidden_states(weights, cache, tokens, attention)


def _attend(
    config: ModelConfig,
    rope: Tensor,
    tokens: Tokens,
    chunk: Sequence[Span],
    qkv: Tensor,
    layer: Layer,
    cache: LayerCache,
) -> Tensor:
    """Each span attends to its own sequence so far, earlier chunks included."""
    q, k, v = rope_and_cache(qkv, config, layer, cache, rope, tokens)
    out = q.new_empty(q.shape)
    for span in chunk:
        own = cache.part(slice(span.sequence, span.sequence + 1), slice(span.stop))
        flash_attention(
            _by_head(q, span),
            _so_far(own.keys, k, tokens, span),
            _so_far(own.values, v, tokens, span),
            config.head_dim**-0.5,
            is_causal=True,
            causal_offset=span.start,
            window=layer.window_within(span.stop),
            out=_by_head(out, span),
        )
    return out.flatten(1)


def _so_far(stored: Cache, new: Tensor, tokens: Tokens, span: Span) -> Tensor:
    if not isinstance(stored, Fp8Cache):
        return stored
    stored.write(_by_head(new, span), tokens.positions[span.first_row, None])
    return dequantize_kv_fp8(stored, new.dtype)


def _by_head(x: Tensor, span: Span) -> Tensor:
    return x[None, span.rows].transpose(1, 2)
