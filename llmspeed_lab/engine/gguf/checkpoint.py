"""The tensors of a GGUF file, or of the parts of a split one, under transformers' names."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from llmspeed_lab.checks import label
from llmspeed_lab.engine.checkpoint import Checkpoint
from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.gguf.config import from_gguf
from llmspeed_lab.engine.gguf.vocabulary import Vocabulary
from llmspeed_lab.engine.replay import build_ahead
from llmspeed_lab.engine.weights import Blocks, Weights, load_weights
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights import TYPES, QuantizedWeight
from llmspeed_lab.planning.engine.matrices import EMBEDDING, HEAD
from llmspeed_lab.planning.sources.gguf_file import GgufModel
from llmspeed_lab.planning.sources.gguf_header import Header

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_ROPE_DIVISORS = "rope_freqs.weight"


class GgufCheckpoint(Checkpoint):
    """Whatever is wrong with the file is found here, before `load`."""

    def __init__(self, path: Path) -> None:
        model = GgufModel(path, whole_lists=True)
        self.name, self._is_llama = label(str(path)), model.architecture == "llama"
        self.matrices, self._types = model.matrices(), model.types()
        self._places = {each.name: (part, each) for part in model.parts for each in part.tensors}
        for part in model.parts:
            _check_data(part)
        self.config = from_gguf(model.metadata, self._places)
        self._tensors = _tensors_of(self.config)
        self._check_tensors()
        if _ROPE_DIVISORS in self._places:
            divisors = tuple(self._stored(_ROPE_DIVISORS).flatten().tolist())
            self.config = replace(self.config, rope_divisors=divisors)
        # Blocks run in bfloat16, which models are trained in, and whose range they may need.
        self.dtype = _FLOATS.get(self._types["blk.0.attn_q.weight"])
        self._vocabulary = Vocabulary(model.parts[0].values, self.name)
        self.load_tokenizer = self._vocabulary.tokenizer

    def load(self, dtype: torch.dtype, device: torch.device, quantized_to: str | None) -> Weights:
        def repack_a_block_of_each_type() -> None:
            for kind in set(self.matrices.types.values()):
                numbers, size = _block_of(kind)
                block = torch.zeros(size, dtype=torch.uint8, device=device)
                QuantizedWeight(block, kind, (1, numbers))

        build_ahead(repack_a_block_of_each_type)
        types = self.matrices.types
        return load_weights(self.config, self._read, dtype, device, quantized_to, types)

    def end_tokens(self) -> frozenset[int]:
        return self._vocabulary.end_tokens()

    def _read(self, wanted: str, shape: tuple[int, ...]) -> torch.Tensor | Blocks:
        name, _ = self._tensors[wanted]
        rows = self._stored(name)
        if self._is_llama and (".attn_q." in name or ".attn_k." in name):
            # llama.cpp makes neighbours of the two rows that RoPE turns together.
            rows = (
                rows.unflatten(0, (-1, self.config.head_dim // 2, 2)).transpose(1, 2).flatten(0, 2)
            )
        return Blocks(rows, kind) if (kind := self._types[name]) in TYPES else rows.view(shape)

    def _stored(self, name: str) -> torch.Tensor:
        """As rows. The file is mapped for as long as the result lives, and is never written."""
        (part, tensor), kind = self._places[name], self._types[name]
        numbers, size = _block_of(kind)
        size *= math.prod(tensor.shape) // numbers
        data = np.memmap(part.path, np.uint8, "c", part.data_start + tensor.offset, size)
        return (
            torch.from_numpy(data).view(_FLOATS.get(kind, torch.uint8)).view(tensor.shape[-1], -1)
        )

    def _check_tensors(self) -> None:
        shapes = dict(self._tensors.values())
        if missing := [name for name in shapes if name not in self._places]:
            raise InputError(f"{self.name} has no tensor {missing[0]}")
        shapes[_ROPE_DIVISORS] = (self.config.head_dim // 2,)
        for name, (_, tensor) in self._places.items():
            if name not in shapes:
                raise InputError(f"{self.name} has {label(name)}, which the engine would ignore")
            found, kind = tuple(reversed(tensor.shape)), self._types[name]
            if found != shapes[name]:
                raise InputError(
                    f"{name} has shape {list(found)}, but its keys make it {list(shapes[name])}"
                )
            if kind in TYPES and (len(found) == 1 or found[1] % TYPES[kind].weights):
                raise InputError(f"{name} has shape {list(found)}, which cannot be in {kind}")


def _block_of(kind: str) -> tuple[int, int]:
    """Its numbers, and its bytes."""
    if kind in TYPES:
        return TYPES[kind].weights, TYPES[kind].gguf_bytes
    return 1, _FLOATS[kind].itemsize


def _check_data(part: Header) -> None:
    name, sizes = label(str(part.path)), part.sizes()
    if part.is_big_endian:
        raise InputError(f"{name} is big-endian, but the engine reads only little-endian files")
    needed = max(
        (part.data_start + each.offset + sizes[each.name] for each in part.tensors), default=0
    )
    if (size := part.path.stat().st_size) < needed:
        raise InputError(f"{name} has {size:,} of its {needed:,} bytes: its download was cut short")


def _tensors_of(c: ModelConfig) -> dict[str, tuple[str, tuple[int, ...]]]:
    """By its name in transformers, each tensor's name in GGUF and its shape."""
    table, queries, keys = (c.vocabulary, c.hidden), c.heads * c.head_dim, c.kv_heads * c.head_dim
    modules: dict[str, tuple[str, tuple[int, ...], str | None]] = {
        "input_layernorm": ("attn_norm", (c.hidden,), None),
        "self_attn.q_proj": ("attn_q", (queries, c.hidden), "qkv"),
        "self_attn.k_proj": ("attn_k", (keys, c.hidden), "qkv"),
        "self_attn.v_proj": ("attn_v", (keys, c.hidden), "qkv"),
        "self_attn.o_proj": ("attn_output", (c.hidden, queries), "out"),
        "post_attention_layernorm": ("ffn_norm", (c.hidden,), None),
        "mlp.gate_proj": ("ffn_gate", (c.intermediate, c.hidden), "mlp"),
        "mlp.up_proj": ("ffn_up", (c.intermediate, c.hidden), "mlp"),
        "mlp.down_proj": ("ffn_down", (c.hidden, c.intermediate), "mlp"),
    }
    if c.head_norms:
        modules |= {f"self_attn.{x}_norm": (f"attn_{x}_norm", (c.head_dim,), None) for x in "qk"}
    tensors: dict[str, tuple[str, tuple[int, ...]]] = {
        "model.embed_tokens.weight": (EMBEDDING, table),
        "model.norm.weight": ("output_norm.weight", (c.hidden,)),
    }
    if not c.tied:
        tensors["lm_head.weight"] = HEAD, table
    for index in range(c.layers):
        for module, (name, shape, bias) in modules.items():
            theirs, ours = f"model.layers.{index}.{module}", f"blk.{index}.{name}"
            tensors[f"{theirs}.weight"] = f"{ours}.weight", shape
            if bias in c.biased:
                tensors[f"{theirs}.bias"] = f"{ours}.bias", shape[:1]
    return tensors
