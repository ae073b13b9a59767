"""A model as the engine sees it: its sizes, and the type of each matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from llmspeed_lab.checks import label
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights import TYPES
from llmspeed_lab.multiples import round_up

KERNEL_HEAD_DIMS = (64, 128, 256)
FLOAT_TYPES = ("F32", "F16", "BF16")  # on the device, all take 16 bits
EMBEDDING, HEAD = "token_embd.weight", "output.weight"

# For rows that are no multiple of 256: the engine's choice, and llama-quantize's.
_SHORTER_BLOCKS = {"Q4_K": "Q4_0", "Q6_K": "Q8_0"}
_SHORTER_IN_FILES = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int

    @property
    def padded_head_dim(self) -> int:
        """Zeros fill a head up to a width that the kernels take."""
        return next(width for width in KERNEL_HEAD_DIMS if width >= self.head_dim)

    @property
    def padded_intermediate(self) -> int:
        return round_up(self.intermediate, 8)


class Matrix(NamedTuple):
    outputs: int
    inputs: int
    type: str | None  # None for 16-bit floats

    @property
    def nbytes(self) -> int:
        count = self.outputs * self.inputs
        return (
            count // TYPES[self.type].weights * TYPES[self.type].bytes if self.type else 2 * count
        )

    def quantized(self, wanted: str | None) -> "Matrix":
        return self._replace(type=type_for_rows(wanted, self.inputs)) if wanted else self


@dataclass(frozen=True)
class Matrices:
    sizes: Sizes
    tied: bool  # the embedding serves as the head too
    types: Mapping[str, str] = field(default_factory=dict)  # of those in blocks, by GGUF's names

    def table(self, name: str) -> Matrix:
        return Matrix(self.sizes.vocabulary, self.sizes.hidden, self.types.get(name))

    def layer(self, index: int) -> list[list[Matrix]]:
        """Its four products, each with the matrices that are stacked in it."""
        s = self.sizes

        def from_hidden(name: str, outputs: int) -> Matrix:
            return Matrix(outputs, s.hidden, self.types.get(f"blk.{index}.{name}.weight"))

        def to_hidden(name: str, inputs: int, padded: int) -> Matrix:
            kind = self.types.get(f"blk.{index}.{name}.weight")
            return Matrix(s.hidden, padded, kind if inputs == padded else None)

        width, mlp = s.padded_head_dim, s.padded_intermediate
        heads = {"attn_q": s.heads, "attn_k": s.kv_heads, "attn_v": s.kv_heads}
        return [
            [from_hidden(name, count * width) for name, count in heads.items()],
            [to_hidden("attn_output", s.heads * s.head_dim, s.heads * width)],
            [from_hidden("ffn_gate", mlp), from_hidden("ffn_up", mlp)],
            [to_hidden("ffn_down", s.intermediate, mlp)],
        ]


def type_for_rows(
    wanted: str, inputs: int, shorter: Mapping[str, str] = _SHORTER_BLOCKS
) -> str | None:
    """The nearest type whose blocks fill rows of this length, if any does."""
    choices = (wanted, shorter.get(wanted, wanted))
    return next((kind for kind in choices if inputs % TYPES[kind].weights == 0), None)


def block_types(types: Mapping[str, str], origin: str) -> dict[str, str]:
    """Of a file's tensors, those that are not floats."""
    for name, kind in types.items():
        if kind not in (*TYPES, *FLOAT_TYPES):
            raise InputError(
                f"{label(name)} in {origin} is of type {kind}, but the engine has only "
                f"{', '.join((*TYPES, *FLOAT_TYPES))}: take a file such as Q4_K_M, Q6_K or Q8_0"
            )
    return {name: kind for name, kind in types.items() if kind in TYPES}


def as_in_a_file(matrices: Matrices, mixture: str) -> Matrices:
    """With about the types that llama-quantize chooses for a mixture such as "q4_k_m"."""
    usual, s = mixture.upper().removesuffix("_M").removesuffix("_S"), matrices.sizes
    if not block_types({"a matrix": usual}, mixture):
        return Matrices(s, matrices.tied)
    head = "Q8_0" if usual == "Q8_0" else "Q6_K"
    wanted = {HEAD: (head, s.hidden), EMBEDDING: (head if matrices.tied else usual, s.hidden)}
    inputs = dict.fromkeys(("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"), s.hidden)
    inputs |= {"attn_output": s.heads * s.head_dim, "ffn_down": s.intermediate}
    middle = range(s.layers // 8, 7 * s.layers // 8)
    for index in range(s.layers):
        is_finer = mixture.endswith("_m") and (index not in middle or index in middle[2::3])
        for name, length in inputs.items():
            kind = "Q6_K" if is_finer and name in ("attn_v", "ffn_down") else usual
            wanted[f"blk.{index}.{name}.weight"] = kind, length
    types = {name: type_for_rows(*each, _SHORTER_IN_FILES) for name, each in wanted.items()}
    return Matrices(s, matrices.tied, {name: kind for name, kind in types.items() if kind})
