"""A GGUF file's header.

The `gguf` package's reader needs all the data, and takes many seconds over the tokens.
"""

import itertools
import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

from llmspeed_lab.checks import label, whole
from llmspeed_lab.errors import InputError
from llmspeed_lab.multiples import round_up
from llmspeed_lab.planning.sources.fields import MAX_LAYERS

MAGIC = b"GGUF"
MAX_HEADER_BYTES = 64 * 2**20
_USUAL_ALIGNMENT = 32
_MOST = {"keys": 2_000, "tensors": 20_000, "strings": 4_000_000}
_FORMATS = dict(enumerate("BbHhIif?sAQqd"))  # as struct calls each type of value; A is an array


class Tensor(NamedTuple):
    name: str
    shape: list[int]
    type: int
    offset: int  # from the start of the data


class Header:
    """Only the file's start need be there.

    Without `whole_lists`, a list of strings in `values` is its length, and any other is cut short.
    """

    def __init__(self, path: Path, whole_lists: bool = False) -> None:
        self.path, self._whole_lists = path, whole_lists
        self._offset, self._strings = len(MAGIC), 0
        with path.open("rb") as file:
            self._data = file.read(MAX_HEADER_BYTES)
        if not self._data.startswith(MAGIC):
            raise self._refusal("it does not begin as one")
        self.is_big_endian = self._data[4:6] == b"\0\0"
        self._order = ">" if self.is_big_endian else "<"
        if (version := self._value("I")) not in (2, 3):
            raise self._refusal(f"it is of version {version}")
        tensors, keys = self._value("Q"), self._value("Q")
        self._check(tensors=tensors, keys=keys)
        self.values = {self._value("s"): self._value(self._format()) for _ in range(keys)}
        self.tensors = [self._tensor() for _ in range(tensors)]
        del self._data

    @property
    def data_start(self) -> int:
        alignment = self.values.get("general.alignment", _USUAL_ALIGNMENT)
        return round_up(self._offset, whole("general.alignment", alignment, 1, 2**30))

    def sizes(self) -> dict[str, int]:
        """Of the tensors. A type that is newer than `gguf` is sized by the room that it takes."""
        from gguf import GGML_QUANT_SIZES

        neighbours = itertools.pairwise(sorted(self.tensors, key=lambda each: each.offset))
        blocks = {a.type: (math.prod(a.shape) or 1, b.offset - a.offset) for a, b in neighbours}
        blocks |= {int(kind): block for kind, block in GGML_QUANT_SIZES.items()}
        sizes = {}
        for name, shape, kind, _ in self.tensors:
            if kind not in blocks:
                raise self._refusal(f"{label(name)} has the unknown tensor type {kind}")
            numbers, block_bytes = blocks[kind]
            sizes[name] = math.prod(shape) * block_bytes // numbers
        return sizes

    def _tensor(self) -> Tensor:
        name, dimensions = self._value("s"), self._value("I")
        if dimensions > 4:
            raise self._refusal(f"{label(name)} has more than 4 dimensions")
        shape = [self._value("Q") for _ in range(dimensions)]
        return Tensor(name, shape, self._value("I"), self._value("Q"))

    def _value(self, code: str) -> Any:
        if code == "s":
            return self._take(self._value("Q")).decode(errors="replace")
        if code == "A":
            return self._array(self._format(), self._value("Q"))
        return struct.unpack(self._order + code, self._take(struct.calcsize(f"={code}")))[0]

    def _array(self, code: str, length: int) -> Any:
        if code == "A":
            raise self._refusal("it has an array of arrays, which llama.cpp does not read")
        if code == "s":
            self._strings += length
            self._check(strings=self._strings)
            size_of, take = struct.Struct(f"{self._order}Q").unpack, self._take
            strings = (take(*size_of(take(8))) for _ in range(length))
            if self._whole_lists:
                return [each.decode(errors="replace") for each in strings]
            return sum(1 for _ in strings)
        data = self._take(length * struct.calcsize(f"={code}"))
        # More than any model has layers is enough to tell that a list is not for each of them.
        kept = length if self._whole_lists else min(length, MAX_LAYERS + 1)
        return list(struct.unpack_from(f"{self._order}{kept}{code}", data))

    def _format(self) -> str:
        if (kind := self._value("I")) not in _FORMATS:
            raise self._refusal(f"it has a value of the unknown type {kind}")
        return _FORMATS[kind]

    def _take(self, count: int) -> bytes:
        start, self._offset = self._offset, self._offset + count
        if self._offset <= len(self._data):
            return self._data[start : self._offset]
        if self._offset > self.path.stat().st_size:
            raise self._refusal("it ends within its header, as an unfinished download would")
        raise self._refusal(f"its header is over {MAX_HEADER_BYTES >> 20} MiB")

    def _check(self, **counts: int) -> None:
        for things, count in counts.items():
            if count > _MOST[things]:
                raise self._refusal(f"it has more than {_MOST[things]:,} {things}")

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"cannot read {label(str(self.path))} as a GGUF file: {reason}")
