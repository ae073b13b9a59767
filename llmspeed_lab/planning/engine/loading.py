"""The memory of the weights, and of what engine/weights.py makes them from."""

import itertools
from typing import NamedTuple

from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.engine.matrices import EMBEDDING, HEAD, Matrices, Matrix, Sizes
from llmspeed_lab.planning.engine.segments import MOST_SMALL, Scratch, large_segment, packed

_SMALL_SEGMENTS = 2  # for small sources, and for the reduction that checks a source's range
_COPIES_TO_PAD = 4  # its blocks, as read and as repacked; its floats; and those with the zeros


class Load(NamedTuple):
    """Weights that share a segment, and the room for their sources."""

    nbytes: int
    staging: Scratch


class Loading(NamedTuple):
    """The tables come first, since their large sources are gone before the layers take room."""

    tables: Load
    layers: Load
    products: tuple[frozenset[Matrix], ...]  # for each of a layer's four, the matrices of any layer
    head: Matrix

    @property
    def nbytes(self) -> int:
        return large_segment(self.tables.nbytes) + large_segment(self.layers.nbytes)

    @property
    def peak(self) -> int:
        with_tables = large_segment(self.tables.nbytes) + self.tables.staging.nbytes
        return max(with_tables, self.nbytes + self.layers.staging.nbytes)


def loading_of(matrices: Matrices, wanted: str | None) -> Loading:
    if wanted and matrices.types:
        raise InputError(
            f"weights is {wanted}, but the model is quantised already, and to round it twice "
            "would lose more: leave weights out, or start from a model of 16 bits"
        )
    embedding = matrices.table(EMBEDDING)
    source = embedding if matrices.tied else matrices.table(HEAD)
    head = source.quantized(wanted)
    tables = [embedding] if matrices.tied and head == embedding else [embedding, head]
    table_sources = [_staged(embedding, None), 0 if matrices.tied else _staged(source, wanted)]

    s = matrices.sizes
    layers = [[_stacked(each) for each in matrices.layer(index)] for index in range(s.layers)]
    parts = [part for layer in layers for product in layer for part in product]
    sizes = [*(part.quantized(wanted).nbytes for part in parts), *_vectors(s)]
    sources = [*(_staged(part, wanted) for part in parts), _to_pad(s)]
    products = (
        frozenset(part.quantized(wanted) for layer in layers for part in layer[index])
        for index in range(len(layers[0]))
    )
    return Loading(
        Load(packed(table.nbytes for table in tables), _staging(max(table_sources))),
        Load(packed(sizes), _staging(max(sources))),
        tuple(products),
        head,
    )


def _stacked(matrices: list[Matrix]) -> list[Matrix]:
    runs = [list(run) for _, run in itertools.groupby(matrices, key=lambda each: each.type)]
    return [run[0]._replace(outputs=sum(each.outputs for each in run)) for run in runs]


def _vectors(s: Sizes) -> list[int]:
    """Every gain and bias that a model of these sizes can have."""
    width = s.padded_head_dim
    gains = (s.hidden, s.hidden, width, width)
    biases = ((s.heads + 2 * s.kv_heads) * width, s.hidden, 2 * s.padded_intermediate, s.hidden)
    return [2 * length for length in (*(gains + biases) * s.layers, s.hidden)]


def _staged(source: Matrix, wanted: str | None) -> int:
    """Floats that stay floats go straight to their place."""
    return source.nbytes if source.quantized(wanted).type else 0


def _to_pad(s: Sizes) -> int:
    heads = (s.heads + 2 * s.kv_heads) * s.padded_head_dim * (s.padded_head_dim > s.head_dim)
    mlp = 2 * s.padded_intermediate * (s.padded_intermediate > s.intermediate)
    return _COPIES_TO_PAD * 2 * s.hidden * max(heads, mlp)


def _staging(largest: int) -> Scratch:
    return Scratch(largest if largest > MOST_SMALL else 0, _SMALL_SEGMENTS)
