"""A model's weights as the kernels read them, and how a checkpoint's tensors get there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.progress import progress

# Gives the tensor of this name in transformers, which must have this shape.
Reader = Callable[[str, tuple[int, ...]], torch.Tensor]
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Linear(NamedTuple):
    weight: torch.Tensor  # [outputs, inputs]
    bias: torch.Tensor | None = None


class Layer(NamedTuple):
    attention_norm: torch.Tensor
    qkv: Linear  # three matrices, one below the other
    q_norm: torch.Tensor | None
    k_norm: torch.Tensor | None
    out: Linear
    mlp_norm: torch.Tensor
    gate_up: Linear  # two, likewise
    down: Linear


@dataclass(frozen=True)
class Weights:
    config: ModelConfig
    embedding: torch.Tensor
    layers: tuple[Layer, ...]
    norm: torch.Tensor
    head: Linear


def load_weights(
    config: ModelConfig, read: Reader, dtype: torch.dtype, device: torch.device
) -> Weights:
    """Copies one tensor at a time, so the device never holds much more than the result."""
    loader = _Loader(config, read, dtype, device)
    table = (config.vocabulary, config.hidden)
    with progress("Loading the embedding ..."):
        embedding = loader.copy(EMBEDDING, table)
        head = embedding if config.tied else loader.copy(HEAD, table)
    layers = []
    for index in range(config.layers):
        with progress(f"Loading layer {index + 1} of {config.layers} ..."):
            layers.append(loader.layer(f"model.layers.{index}"))
    norm = loader.copy("model.norm.weight", (config.hidden,))
    return Weights(config, embedding, tuple(layers), norm, Linear(head))


Padding = Callable[[torch.Tensor, int], torch.Tensor]  # along that dimension


@dataclass(frozen=True)
class _Loader:
    config: ModelConfig
    read: Reader
    dtype: torch.dtype
    device: torch.device

    def copy(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        copy = torch.empty(shape, dtype=self.dtype, device=self.device)
        return copy.copy_(self.read(name, shape))

    def layer(self, prefix: str) -> Layer:
        c, attention, mlp = self.config, f"{prefix}.self_attn", f"{prefix}.mlp"
        queries, keys = c.heads * c.head_dim, c.kv_heads * c.head_dim
        qkv = {f"{attention}.{x}_proj": n for x, n in (("q", queries), ("k", keys), ("v", keys))}
        gate_up = {f"{mlp}.{x}_proj": c.intermediate for x in ("gate", "up")}
        q_norm, k_norm = (
            self._pad_heads(self.copy(f"{attention}.{x}_norm.weight", (c.head_dim,)), 0)
            if c.head_norms
            else None
            for x in "qk"
        )
        return Layer(
            self.copy(f"{prefix}.input_layernorm.weight", (c.hidden,)),
            self._from_hidden(qkv, self._pad_heads, "qkv" in c.biased),
            q_norm,
            k_norm,
            self._to_hidden(f"{attention}.o_proj", queries, self._pad_heads, "out" in c.biased),
            self.copy(f"{prefix}.post_attention_layernorm.weight", (c.hidden,)),
            self._from_hidden(gate_up, self._pad_mlp, "mlp" in c.biased),
            self._to_hidden(f"{mlp}.down_proj", c.intermediate, self._pad_mlp, "mlp" in c.biased),
        )

    def _from_hidden(self, outputs: dict[str, int], pad: Padding, biased: bool) -> Linear:
        def stacked(kind: str, *width: int) -> torch.Tensor:
            parts = (self.copy(f"{name}.{kind}", (n, *width)) for name, n in outputs.items())
            return torch.cat([pad(part, 0) for part in parts])

        return Linear(stacked("weight", self.config.hidden), stacked("bias") if biased else None)

    def _to_hidden(self, name: str, inputs: int, pad: Padding, biased: bool) -> Linear:
        hidden = self.config.hidden
        weight = pad(self.copy(f"{name}.weight", (hidden, inputs)), 1)
        return Linear(weight, self.copy(f"{name}.bias", (hidden,)) if biased else None)

    def _pad_heads(self, x: torch.Tensor, dim: int) -> torch.Tensor:
        """Each half by itself, since RoPE pairs a value with the one half a head further."""
        return _pad_groups(x, dim, self.config.head_dim // 2, self.config.padded_head_dim // 2)

    def _pad_mlp(self, x: torch.Tensor, dim: int) -> torch.Tensor:
        return _pad_groups(x, dim, self.config.intermediate, self.config.padded_intermediate)


def _pad_groups(x: torch.Tensor, dim: int, size: int, padded: int) -> torch.Tensor:
    if size == padded:
        return x
    groups = F.pad(x.movedim(dim, -1).unflatten(-1, (-1, size)), (0, padded - size))
    return groups.flatten(-2).movedim(-1, dim).contiguous()
