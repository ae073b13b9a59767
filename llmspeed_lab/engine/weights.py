"""A model's weights as the kernels read them, and how a checkpoint's tensors get there."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F

from llmspeed_lab.engine.allocation import allocate_together, release_cached
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.families.weights import QuantizedWeight, quantize_weight
from llmspeed_lab.jit.kernel import synchronize
from llmspeed_lab.planning.engine.matrices import type_for_rows
from llmspeed_lab.progress import progress

Matrix = torch.Tensor | QuantizedWeight  # [outputs, inputs]
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Blocks(NamedTuple):
    """A matrix as a GGUF file has it."""

    rows: torch.Tensor  # uint8 [outputs, bytes of a row]
    type: str


# Gives the tensor of this name in transformers, which must have this shape.
Reader = Callable[[str, tuple[int, ...]], torch.Tensor | Blocks]


class Linear(NamedTuple):
    parts: tuple[Matrix, ...]  # one below the other: several only if they differ in type
    bias: torch.Tensor | None = None

    @property
    def outputs(self) -> int:
        return sum(part.shape[0] for part in self.parts)

    def by_part(
        self, out: torch.Tensor
    ) -> Iterable[tuple[Matrix, torch.Tensor | None, torch.Tensor]]:
        """Each part, with its share of the bias and of the result's columns."""
        if len(self.parts) == 1:
            return [(self.parts[0], self.bias, out)]
        sizes = [len(part) for part in self.parts]
        biases = [None] * len(sizes) if self.bias is None else self.bias.split(sizes)
        return zip(self.parts, biases, out.split(sizes, 1), strict=True)


class Layer(NamedTuple):
    attention_norm: torch.Tensor
    qkv: Linear  # three matrices, one below the other
    q_norm: torch.Tensor | None
    k_norm: torch.Tensor | None
    out: Linear
    mlp_norm: torch.Tensor
    gate_up: Linear  # two, likewise
    down: Linear
    window: int | None

    def window_within(self, keys: int) -> int | None:
        """Its window, if that hides any of so many keys. Otherwise the plain kernels will do."""
        return self.window if self.window is not None and self.window < keys else None


@dataclass(frozen=True)
class Weights:
    config: ModelConfig
    embedding: Matrix
    layers: tuple[Layer, ...]
    norm: torch.Tensor
    head: Linear

    @property
    def bytes_per_token(self) -> int:
        """A step reads every linear layer's weights, the head's included."""
        linears = (x for each in self.layers for x in (each.qkv, each.out, each.gate_up, each.down))
        return sum(part.nbytes for linear in (*linears, self.head) for part in linear.parts)


def load_weights(
    config: ModelConfig,
    read: Reader,
    dtype: torch.dtype,
    device: torch.device,
    quantized_to: str | None = None,
) -> Weights:
    """Copies one layer at a time, so the device never holds much more than the result."""
    loader = _Loader(config, read, dtype, device, quantized_to)
    table = (config.vocabulary, config.hidden)
    with progress("Loading the embedding ..."):
        embedding = loader.matrix(EMBEDDING, table)
        release_cached(device)
        head = loader.quantized(embedding if config.tied else loader.matrix(HEAD, table))
        release_cached(device)
    layers = []
    for index in range(config.layers):
        with progress(f"Loading layer {index + 1} of {config.layers} ..."):
            layers.append(_in_one_segment(loader.layer(index), device))
    norm = loader.copy("model.norm.weight", (config.hidden,))
    synchronize(device)  # the kernels load weights before they wait for earlier work
    return Weights(config, embedding, tuple(layers), norm, Linear((head,)))


def _in_one_segment(layer: Layer, device: torch.device) -> Layer:
    linears = (layer.qkv, layer.out, layer.gate_up, layer.down)
    sizes = [part.nbytes for linear in linears for part in linear.parts]
    places = iter(allocate_together(sizes, device))

    def moved(part: Matrix) -> Matrix:
        if isinstance(part, QuantizedWeight):
            return QuantizedWeight.of_planes(next(places).copy_(part.planes), part.type, part.shape)
        return next(places).view(part.dtype).view(part.shape).copy_(part)

    qkv, out, gate_up, down = (Linear(tuple(map(moved, parts)), bias) for parts, bias in linears)
    return layer._replace(qkv=qkv, out=out, gate_up=gate_up, down=down)


Padding = Callable[[torch.Tensor, int], torch.Tensor]  # along that dimension


@dataclass(frozen=True)
class _Loader:
    config: ModelConfig
    read: Reader
    dtype: torch.dtype
    device: torch.device
    quantized_to: str | None

    def copy(self, name: str, shape: tuple[int, ...]) -> torch.Tensor:
        return self._dense(self.matrix(name, shape))

    def matrix(self, name: str, shape: tuple[int, ...]) -> Matrix:
        rows, kind = self._rows(name, shape)
        return self._stacked([rows], kind, shape[-1])

    def quantized(self, matrix: Matrix) -> Matrix:
        if self.quantized_to is None or isinstance(matrix, QuantizedWeight):
            return matrix
        kind = type_for_rows(self.quantized_to, matrix.shape[1])
        return quantize_weight(matrix, kind) if kind else matrix

    def layer(self, index: int) -> Layer:
        prefix = f"model.layers.{index}"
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
            c.window_of(index),
        )

    def _stacked(self, pieces: Sequence[torch.Tensor], kind: str | None, inputs: int) -> Matrix:
        """On the device, one below the other. `kind` is the type of their blocks, if any."""
        heights = [len(piece) for piece in pieces]
        shape, dtype = (sum(heights), *pieces[0].shape[1:]), torch.uint8 if kind else self.dtype
        rows = torch.empty(shape, dtype=dtype, device=self.device)
        for place, piece in zip(rows.split(heights), pieces, strict=True):
            place.copy_(piece)
        return QuantizedWeight(rows, kind, (len(rows), inputs)) if kind else rows

    def _rows(self, name: str, shape: tuple[int, ...]) -> tuple[torch.Tensor, str | None]:
        found = self.read(name, shape)
        return found if isinstance(found, Blocks) else (found, None)

    def _dense(self, matrix: Matrix) -> torch.Tensor:
        return matrix.dequantize(self.dtype) if isinstance(matrix, QuantizedWeight) else matrix

    def _from_hidden(self, outputs: dict[str, int], pad: Padding, biased: bool) -> Linear:
        """Rows of zero bytes are rows of zeros in every type."""
        hidden, parts = self.config.hidden, []
        pieces = (self._rows(f"{name}.weight", (n, hidden)) for name, n in outputs.items())
        for kind, alike in itertools.groupby(pieces, key=lambda piece: piece[1]):
            stacked = self._stacked([pad(rows, 0) for rows, _ in alike], kind, hidden)
            parts.append(self.quantized(stacked))
        biases = (pad(self.copy(f"{name}.bias", (n,)), 0) for name, n in outputs.items())
        return Linear(tuple(parts), torch.cat(list(biases)) if biased else None)

    def _to_hidden(self, name: str, inputs: int, pad: Padding, biased: bool) -> Linear:
        hidden = self.config.hidden
        weight = self.matrix(f"{name}.weight", (hidden, inputs))
        if pad(torch.empty(inputs, device="meta"), 0).numel() > inputs:  # blocks take no padding
            weight = pad(self._dense(weight), 1)
        bias = self.copy(f"{name}.bias", (hidden,)) if biased else None
        return Linear((self.quantized(weight),), bias)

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
