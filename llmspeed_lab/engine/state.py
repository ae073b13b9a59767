"""All that changes while a model generates. It stays on the device, at fixed addresses."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

from llmspeed_lab.engine.allocation import allocate_together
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
    config: ModelConfig,
    batch: int,
    n_ctx: int,
    kv_type: str,
    dtype: torch.dtype,
    device: torch.device,
) -> tuple[LayerCache, ...]:
    shape = (batch, config.kv_heads, n_ctx, config.padded_head_dim)
    rows, count = math.prod(shape[:3]), 2 * config.layers
    caches: list[Cache]
    if kv_type == "fp8":  # with a scale and a shift in float32 for each row
        parts = [x.zero_() for x in allocate_together([rows * shape[3], rows * 8] * count, device)]
        values = (part.view(torch.float8_e4m3fn).view(shape) for part in parts[::2])
        factors = (part.view(torch.float32).view(*shape[:3], 2) for part in parts[1::2])
        caches = list(map(Fp8Cache, values, factors))
    else:
        parts = allocate_together([rows * shape[3] * dtype.itemsize] * count, device)
        caches = [part.view(dtype).view(shape) for part in parts]
    return tuple(map(LayerCache, caches[::2], caches[1::2]))


def rope_table(config: ModelConfig, n_ctx: int, device: torch.device) -> torch.Tensor:
    """[n_ctx, 2, head_dim / 2]: each position's cosines, then its sines."""
    frequencies = torch.zeros(config.padded_head_dim // 2, dtype=torch.float64, device="cpu")
    frequencies[: config.head_dim // 2] = config.frequencies()
    angles = torch.arange(n_ctx, device="cpu")[:, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()], 1).float().to(device)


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

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def reach(self) -> int:
        return self.cache[0].keys.shape[2]
