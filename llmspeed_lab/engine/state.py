"""All that changes while a model generates. It stays on the device, at fixed addresses."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from llmspeed_lab.engine.allocation import Segment
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.families.attention import Fp8Cache

Cache = torch.Tensor | Fp8Cache  # [sequences, kv_heads, n_ctx, head_dim]


class LayerCache(NamedTuple):
    keys: Cache
    values: Cache

    def part(self, sequences: slice, tokens: slice = slice(None)) -> "LayerCache":
        index = (sequences, slice(None), tokens)
        return LayerCache(
            *(
                Fp8Cache(x.values[index], x.factors[index]) if isinstance(x, Fp8Cache) else x[index]
                for x in self
            )
        )


def empty_cache(
    config: ModelConfig, batch: int, n_ctx: int, kv_type: str, dtype: torch.dtype, room: Segment
) -> tuple[LayerCache, ...]:
    rows, width = (batch, config.kv_heads, n_ctx), config.padded_head_dim

    def keys_or_values() -> Cache:
        if kv_type != "fp8":
            return room.take((*rows, width), dtype)
        values = room.take((*rows, width)).zero_().view(torch.float8_e4m3fn)
        return Fp8Cache(values, room.take((*rows, 2), torch.float32).zero_())  # scales and shifts

    return tuple(LayerCache(keys_or_values(), keys_or_values()) for _ in range(config.layers))


def rope_table(config: ModelConfig, n_ctx: int, room: Segment) -> torch.Tensor:
    """[n_ctx, 2, head_dim / 2]: each position's cosines, then its sines."""
    frequencies = torch.zeros(config.padded_head_dim // 2, dtype=torch.float64, device="cpu")
    frequencies[: config.head_dim // 2] = config.frequencies()
    angles = torch.arange(n_ctx, device="cpu")[:, None] * frequencies
    table = torch.stack([angles.cos(), angles.sin()], 1).float()
    return room.take(table.shape, table.dtype).copy_(table)


class Tokens(NamedTuple):
    """What a forward pass takes in: each is int64, with an entry for every token."""

    ids: torch.Tensor
    sequences: torch.Tensor
    positions: torch.Tensor


@dataclass(frozen=True)
class Batch:
    """The sequences of a decoding step, each with one token to take in."""

    tokens: Tokens
    lengths: torch.Tensor  # positions + 1: the keys that a token sees, its own included
    steps: torch.Tensor  # how many tokens each has been given
    seed: torch.Tensor
    cache: tuple[LayerCache, ...]  # as far as this step can reach, and no further
    rope: torch.Tensor
    logits: torch.Tensor  # float32 [sequences, vocabulary], which every step writes anew

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def reach(self) -> int:
        return self.cache[0].keys.shape[2]
