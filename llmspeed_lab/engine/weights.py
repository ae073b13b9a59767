"""A model's weights as the kernels read them, and how a checkpoint's tensors get there."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F

from llmspeed_lab.engine.allocation import Segment, cache_segments, release_cached
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.families.weights import QuantizedWeight, Take, quantize_into, repack_into
from llmspeed_lab.jit.kernel import synchronize
from llmspeed_lab.planning.engine.loading import Load, loading_of
from llmspeed_lab.planning.engine.matrices import Matrices, type_for_rows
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
    types: Mapping[str, str] | None = None,
) -> Weights:
    """`types` has those of the matrices that `read` gives in blocks, by GGUF's names."""

    def loader_for(load: Load) -> _Loader:
        room = Segment(load.nbytes, device)
        cache_segments(load.staging, device)
        return _Loader(config, read, dtype, room, quantized_to)

    planned = loading_of(Matrices(config, config.tied, types or {}), quantized_to)
    with progress("Loading the embedding ..."):
        embedding, head = loader_for(planned.tables).tables()
    loader, layers = loader_for(planned.layers), []
    for index in range(config.layers):
        with progress(f"Loading layer {index + 1} of {config.layers} ..."):
            layers.append(loader.layer(index))
    norm = loader.vector("model.norm.weight", config.hidden)
    synchronize(device)  # the kernels load weights before they wait for earlier work
    release_cached(device)
    return Weights(config, embedding, tuple(layers), norm, Linear((head,)))


Padding = Callable[[torch.Tensor, int], torch.Tensor]  # along that dimension


@dataclass(frozen=True)
class _Loader:
    config: ModelConfig
    read: Reader
    dtype: torch.dtype
    room: Segment
    quantized_to: str | None

    def tables(self) -> tuple[Matrix, Matrix]:
        """The embedding, which is never quantised here, and the head."""
        shape = (self.config.vocabulary, self.config.hidden)
        rows, kind = self._rows(EMBEDDING, shape)
        embedding = self._placed([rows], kind, shape[1], None)
        if not self.config.tied:
            rows, kind = self._rows(HEAD, shape)
            return embedding, self._placed([rows], kind, shape[1], self.quantized_to)
        kind = self.quantized_to and type_for_rows(self.quantized_to, shape[1])
        if not kind or isinstance(embedding, QuantizedWeight):
            return embedding, embedding
        return embedding, quantize_into(self.room.take, embedding, kind)

    def vector(self, name: str, length: int, pad: Padding = lambda x, dim: x) -> torch.Tensor:
        return self._joined([pad(self._rows(name, (length,))[0], 0)], self.room.take, self.dtype)

    def layer(self, index: int) -> Layer:
        prefix = f"model.layers.{index}"
        c, attention, mlp = self.config, f"{prefix}.self_attn", f"{prefix}.mlp"
        queries, keys = c.heads * c.head_dim, c.kv_heads * c.head_dim
        qkv = {f"{attention}.{x}_proj": n for x, n in (("q", queries), ("k", keys), ("v", keys))}
        gate_up = {f"{mlp}.{x}_proj": c.intermediate for x in ("gate", "up")}
        q_norm, k_norm = (
            self.vector(f"{attention}.{x}_norm.weight", c.head_dim, self._pad_heads)
            if c.head_norms
            else None
            for x in "qk"
        )
        return Layer(
            self.vector(f"{prefix}.input_layernorm.weight", c.hidden),
            self._from_hidden(qkv, self._pad_heads, "qkv" in c.biased),
            q_norm,
            k_norm,
            self._to_hidden(f"{attention}.o_proj", queries, self._pad_heads, "out" in c.biased),
            self.vector(f"{prefix}.post_attention_layernorm.weight", c.hidden),
            self._from_hidden(gate_up, self._pad_mlp, "mlp" in c.biased),
            self._to_hidden(f"{mlp}.down_proj", c.intermediate, self._pad_mlp, "mlp" in c.biased),
            c.window_of(index),
        )

    def _placed(
        self, pieces: Sequence[torch.Tensor], kind: str | None, inputs: int, wanted: str | None
    ) -> Matrix:
        """In `room`, one below the other. `kind` is the type of their blocks, if any."""
        if kind:
            blocks = self._joined(pieces, self._temporary, torch.uint8)
            return repack_into(self.room.take, blocks, kind, inputs)
        if kind := wanted and type_for_rows(wanted, inputs):
            floats = self._joined(pieces, self._temporary, self.dtype)
            return quantize_into(self.room.take, floats, kind)
        return self._joined(pieces, self.room.take, self.dtype)

    def _temporary(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(*shape, dtype=dtype, device=self.room.device)

    @staticmethod
    def _joined(pieces: Sequence[torch.Tensor], take: Take, dtype: torch.dtype) -> torch.Tensor:
        heights = [len(piece) for piece in pieces]
        rows = take((sum(heights), *pieces[0].shape[1:]), dtype)
        for place, piece in zip(rows.split(heights), pieces, strict=True):
            place.copy_(piece)
        return rows

    def _rows(self, name: str, shape: tuple[int, ...]) -> tuple[torch.Tensor, str | None]:
        found = self.read(name, shape)
        return found if isinstance(found, Blocks) else (found, None)

    def _from_hidden(self, outputs: dict[str, int], pad: Padding, biased: bool) -> Linear:
        """Rows of zero bytes are rows of zeros in every type."""
        hidden = self.config.hidden
        pieces = (self._rows(f"{name}.weight", (n, hidden)) for name, n in outputs.items())
        parts = tuple(
            self._placed([pad(rows, 0) for rows, _ in alike], kind, hidden, self.quantized_to)
            for kind, alike in itertools.groupby(pieces, key=lambda piece: piece[1])
        )
        if not biased:
            return Linear(parts)
        biases = [pad(self._rows(f"{name}.bias", (n,))[0], 0) for name, n in outputs.items()]
        return Linear(parts, self._joined(biases, self.room.take, self.dtype))

    def _to_hidden(self, name: str, inputs: int, pad: Padding, biased: bool) -> Linear:
        hidden, padded = self.config.hidden, pad(torch.empty(inputs, device="meta"), 0).numel()
        rows, kind = self._rows(f"{name}.weight", (hidden, inputs))
        if padded > inputs:
            if kind:  # blocks take no padding
                rows = rows.to(self.room.device)
                rows = QuantizedWeight(rows, kind, (hidden, inputs)).dequantize(self.dtype)
            rows, kind = pad(rows, 1), None
        weight = self._placed([rows], kind, padded, self.quantized_to)
        return Linear((weight,), self.vector(f"{name}.bias", hidden) if biased else None)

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
