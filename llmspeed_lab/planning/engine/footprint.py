"""The most that the engine holds of PyTorch's memory, from loading to its last token."""

import functools
import itertools
from typing import Any, NamedTuple

from llmspeed_lab.checks import brief, whole
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights import (
    FITTED_TYPES,
    MANY_TOKENS,
    MOST_UNPACKED_BYTES,
    checked_type,
)
from llmspeed_lab.multiples import ceil_div, round_up
from llmspeed_lab.planning.cache_types import row_bytes
from llmspeed_lab.planning.engine.matrices import EMBEDDING, HEAD, Matrices, Matrix
from llmspeed_lab.planning.footprint import MIB

MOST_TOKENS, MOST_SEQUENCES = 2**22, 64
KV_TYPES = ("f16", "fp8")
CHUNKS = (4096, 2048, 1024, 512)  # of a prompt, in tokens. The largest that fits is the fastest
MOST_RECORDINGS = 16  # of a decoding step
_SMALL_TENSORS = 6 * MIB
_SHARED_SEGMENT = 20 * MIB


class Setup(NamedTuple):
    """Arguments of `lab.Engine`."""

    n_ctx: int
    batch: int = 1
    kv_type: str = "f16"
    weights: str | None = None


def checked_setup(n_ctx: Any, batch: Any, kv_type: Any, weights: Any) -> Setup:
    if kv_type not in KV_TYPES:
        raise InputError(f"kv_type is {brief(kv_type)}, but must be 'f16' or 'fp8'")
    return Setup(
        whole("n_ctx", n_ctx, 1, MOST_TOKENS),
        whole("batch", batch, 1, MOST_SEQUENCES),
        kv_type,
        None if weights is None else checked_type(weights, FITTED_TYPES, "weights"),
    )


class Needs(NamedTuple):
    weights: int
    kv_cache: int
    working: int
    chunk_tokens: int
    scratch: int  # the part of `working` in which a chunk's tensors come and go

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.working


class _Resident(NamedTuple):
    """What follows from the weights alone."""

    nbytes: int
    while_loading: int
    slabs: tuple[int, ...]  # what each of a layer's products unpacks, for many tokens


class Sizer:
    def __init__(self, matrices: Matrices) -> None:
        self.matrices = matrices
        self._resident = functools.cache(functools.partial(_resident, matrices))

    def needs(self, setup: Setup, room: int | None = None) -> Needs:
        """With the largest chunk that fits in `room`, or else the smallest."""
        options = [self._needs(setup, chunk) for chunk in CHUNKS]
        return next((each for each in options if room is None or each.total <= room), options[-1])

    def _needs(self, setup: Setup, chunk: int) -> Needs:
        s, resident = self.matrices.sizes, self._resident(setup.weights)
        cell = 2 * row_bytes(s.kv_heads, s.padded_head_dim, setup.kv_type)
        cache = s.layers * setup.batch * setup.n_ctx * cell
        scratch = self._scratch(setup, min(chunk, setup.batch * setup.n_ctx), resident.slabs)
        rope = 4 * setup.n_ctx * s.padded_head_dim
        # The recordings share their other tensors, but each has logits of its own.
        recordings = _reserved(4 * setup.batch * s.vocabulary, MOST_RECORDINGS)
        recordings += 2 * MIB + _SHARED_SEGMENT
        running = sum(map(_reserved, (cache, rope, scratch))) + recordings
        peak = max(resident.nbytes + running, resident.while_loading) + _SMALL_TENSORS
        return Needs(resident.nbytes, cache, peak - resident.nbytes - cache, chunk, scratch)

    def _scratch(self, setup: Setup, tokens: int, slabs: tuple[int, ...]) -> int:
        """What is alive at the fullest point of engine/forward.py, and the gaps between."""
        s = self.matrices.sizes
        hidden, mlp, queries, keys = (
            2 * tokens * width
            for width in (
                s.hidden,
                s.padded_intermediate,
                s.heads * s.padded_head_dim,
                s.kv_heads * s.padded_head_dim,
            )
        )
        # Few tokens leave the weights packed, and need a workspace for the splits of k.
        splits = 2 * MANY_TOKENS * max(s.hidden, s.padded_intermediate) * any(slabs)
        qkv, out, gate_up, down = slabs if tokens > MANY_TOKENS else (splits,) * 4
        widened = 4 * setup.n_ctx * s.kv_heads * s.padded_head_dim * (setup.kv_type == "fp8")
        fullest = max(
            queries + 2 * keys + max(qkv, queries + widened),
            queries + max(out, 2 * hidden),
            2 * mlp + max(gate_up, mlp),
            3 * mlp + down * (down > 2 * mlp),  # unless it fits where gate and up were
        )
        logits = 4 * setup.batch * s.vocabulary
        # Two rows of a token are always alive, with gaps around them that others are too big for.
        return 6 * hidden + max(fullest, 2 * logits)


def _resident(matrices: Matrices, wanted: str | None) -> _Resident:
    if wanted and matrices.types:
        raise InputError(
            f"weights is {wanted}, but the model is quantised already, and to round it twice "
            "would lose more: leave weights out, or start from a model of 16 bits"
        )
    embedding = matrices.table(EMBEDDING)
    source = embedding if matrices.tied else matrices.table(HEAD)
    head = source.quantized(wanted)
    is_shared = matrices.tied and head == embedding
    tables = _reserved(embedding.nbytes) + _reserved(head.nbytes) * (not is_shared)
    is_converted = source.type or (head != source and not matrices.tied)
    with_source = tables + _reserved(source.nbytes) * bool(is_converted)

    layers = [[_stacked(each) for each in matrices.layer(i)] for i in range(matrices.sizes.layers)]
    kept = [[[part.quantized(wanted) for part in each] for each in layer] for layer in layers]
    blocks = [sum(part.nbytes for each in layer for part in each) for layer in kept]
    total = tables + sum(_reserved(size, blocks.count(size)) for size in set(blocks))
    # A layer is made beside the source of its largest matrix, and then moved into one block.
    staged = max(part.nbytes for layer in layers for each in layer for part in each)
    is_staged = bool(wanted or matrices.types)
    with_layer = total + max(blocks) + staged * is_staged + _SHARED_SEGMENT
    slabs = (max(_slab(part) for layer in kept for part in layer[i]) for i in range(4))
    return _Resident(total, max(with_source, with_layer), tuple(slabs))


def _stacked(matrices: list[Matrix]) -> list[Matrix]:
    runs = [list(run) for _, run in itertools.groupby(matrices, key=lambda each: each.type)]
    return [run[0]._replace(outputs=sum(each.outputs for each in run)) for run in runs]


def _slab(matrix: Matrix) -> int:
    slabs = ceil_div(2 * matrix.outputs * matrix.inputs, MOST_UNPACKED_BYTES)
    height = min(round_up(ceil_div(matrix.outputs, slabs), 256), matrix.outputs)
    return 2 * height * matrix.inputs if matrix.type else 0


def _reserved(size: int, count: int = 1) -> int:
    """What PyTorch's allocator takes from CUDA for so many tensors. Smaller ones share segments."""
    if size >= 10 * MIB:
        return count * round_up(size, 2 * MIB)
    segment = _SHARED_SEGMENT if size > MIB else 2 * MIB
    return ceil_div(count, segment // round_up(size, 512)) * segment
