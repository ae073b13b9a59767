"""`QuantizedWeight`, and the ways in and out of it: the host's side of 75_convert.cu."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from llmspeed_lab.checks import brief, whole
from llmspeed_lab.core.layout import MAX_SIZE, Layout, check_rank, layout_key
from llmspeed_lab.core.part import Part
from llmspeed_lab.core.stage import ON_CUDA_CORES
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.kernel import synchronize
from llmspeed_lab.jit.structs import INT, POINTER, Struct

GROUP = 32
_MOST_GROUPS = 2**31  # the kernels number them in 32 bits
Take = Callable[[Sequence[int], torch.dtype], torch.Tensor]  # gives a new tensor, to be filled


class BlockType(NamedTuple):
    """One of cuda/weights/types/."""

    weights: int
    bits: int  # of a code
    gguf_bytes: int
    bytes: int  # once it is repacked
    has_fit: bool = False


TYPES = {
    "Q8_0": BlockType(32, 8, 34, 34, has_fit=True),
    "Q4_0": BlockType(32, 4, 18, 18, has_fit=True),
    "Q4_1": BlockType(32, 4, 20, 20),
    "Q5_0": BlockType(32, 5, 22, 22),
    "Q5_1": BlockType(32, 5, 24, 24),
    "Q4_K": BlockType(256, 4, 144, 148, has_fit=True),
    "Q5_K": BlockType(256, 5, 176, 180),
    "Q6_K": BlockType(256, 6, 210, 210, has_fit=True),
}
FITTED_TYPES = tuple(name for name, kind in TYPES.items() if kind.has_fit)

QUANTIZED_MATRIX = Struct("QuantizedMatrix", planes=POINTER, rows=INT, groups=INT)
CONVERT = Part(
    "weights/convert",
    75,
    "repack, quantise and dequantise",
    ON_CUDA_CORES,
    params=Struct(
        "ConvertParams",
        matrix=QUANTIZED_MATRIX,
        other=POINTER,
        picks=POINTER,
        first_row=INT,
        rows=INT,
        direction=INT,
    ),
    samples=[{"TYPE": name} for name in ("Q4_K", *TYPES)],
)


class _Direction(enum.IntEnum):
    REPACK = 0
    QUANTIZE = 1
    DEQUANTIZE = 2


class QuantizedWeight:
    """A matrix [N, K] in one of GGUF's block types. It keeps a repacked copy, which never changes.

    Args:
        data: GGUF's own bytes, as a uint8 tensor of any shape.
        type: "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K" or "Q6_K".
        shape: (N, K), where K is a multiple of a block's 32 weights, or for the K types of 256.
    """

    type: str
    shape: torch.Size
    planes: torch.Tensor

    def __init__(self, data: torch.Tensor, type: str, shape: tuple[int, int]) -> None:
        layout = Layout(*layout_key("data", data))
        self.type = checked_type(type, tuple(TYPES))
        self.shape = _checked_shape(shape, self.type)
        kind = TYPES[self.type]
        size = self.shape.numel() // kind.weights * kind.gguf_bytes
        if (layout.dtype, data.numel()) != (torch.uint8, size):
            raise InputError(
                f"data has {data.numel():,} of {data.dtype}, but {list(self.shape)} in {self.type} "
                f"takes {size:,} of torch.uint8"
            )
        n, k = self.shape
        if n not in (k, kind.weights) and size and data.shape == (k, size // k):
            raise InputError(
                f"data has {k} rows, but shape is {n, k}: it must be (N, K), and a GGUF header "
                "has the two the other way round"
            )
        self._fill(_beside(data), _Direction.REPACK, _aligned(data))

    @classmethod
    def of_planes(cls, planes: torch.Tensor, type: str, shape: tuple[int, ...]) -> Self:
        """Around another's `planes`, or a finished copy of them."""
        weight = cls.__new__(cls)
        weight.planes, weight.type, weight.shape = planes, type, torch.Size(shape)
        return weight

    @property
    def device(self) -> torch.device:
        return self.planes.device

    @property
    def nbytes(self) -> int:
        return self.planes.nbytes

    @property
    def fields(self) -> tuple[int, int, int]:
        """Of a QuantizedMatrix."""
        return self.planes.data_ptr(), self.shape[0], self.shape[1] // GROUP

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<QuantizedWeight {self.type} {list(self.shape)} on {self.device}>"

    def to(self, device: torch.device | str | int) -> "QuantizedWeight":
        if not isinstance(device, torch.device | str | int):
            raise InputError(f"device is {brief(device)}: for another dtype, call dequantize")
        moved = self.of_planes(self.planes.to(device), self.type, self.shape)
        moved._settle()
        return moved

    def dequantize(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """In float32, exactly what `gguf.quants.dequantize` gives."""
        if not isinstance(dtype, torch.dtype):
            raise InputError(f"dtype is {brief(dtype)}, but must be a torch.dtype")
        CONVERT.check_dtype("dtype", dtype)
        return dequantize_rows(self, range(len(self)), dtype)

    def _fill(self, take: Take, direction: _Direction, source: torch.Tensor) -> None:
        kind = TYPES[self.type]
        self.planes = take([self.shape.numel() // kind.weights * kind.bytes], torch.uint8)
        dtype = source.dtype if direction is _Direction.QUANTIZE else torch.float32
        _convert(self, direction, source, dtype, range(len(self)))
        self._settle()

    def _settle(self) -> None:
        """The kernels load weights before they wait for the kernel before them."""
        synchronize(self.device)


def quantize_weight(weight: torch.Tensor, type: str) -> QuantizedWeight:
    """Floats [N, K] in "Q8_0", "Q4_0", "Q4_K" or "Q6_K"."""
    if isinstance(weight, torch.Tensor):
        weight = weight.detach()  # a model's own parameter is the usual input
    layout = Layout(*layout_key("weight", weight))
    check_rank("weight", layout, ("N", "K"))
    CONVERT.check_dtype("weight", layout.dtype)
    return quantize_into(_beside(weight), weight, checked_type(type, FITTED_TYPES))


def quantize_into(take: Take, weight: torch.Tensor, type: str) -> QuantizedWeight:
    result = _unfilled(type, weight.shape)
    largest = torch.finfo(torch.float16).max
    if weight.numel() and not all(abs(float(end)) <= largest for end in weight.aminmax()):
        raise InputError(f"weight holds NaN, or more than {largest:,.0f}: the scales are float16")
    result._fill(take, _Direction.QUANTIZE, weight.contiguous())
    return result


def repack_into(take: Take, rows: torch.Tensor, type: str, inputs: int) -> QuantizedWeight:
    """For contiguous, aligned rows of GGUF's bytes, whose length the caller has checked."""
    result = _unfilled(type, (len(rows), inputs))
    result._fill(take, _Direction.REPACK, rows)
    return result


def dequantize_rows(
    weight: QuantizedWeight, rows: range | torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """`rows` are neighbours, or contiguous int64 that the caller has checked."""
    out = weight.planes.new_empty(len(rows), weight.shape[1], dtype=dtype)
    _convert(weight, _Direction.DEQUANTIZE, out, dtype, rows)
    return out


def checked_type(type: Any, choices: tuple[str, ...], name: str = "type") -> str:
    """Takes "q4_k" and gguf's own enum too."""
    spelled = str(getattr(type, "name", type)).upper()
    if spelled not in choices:
        raise InputError(f"{name} is {brief(type)}, but must be one of {', '.join(choices)}")
    return spelled


def _checked_shape(shape: Any, type: str) -> torch.Size:
    if isinstance(shape, np.ndarray):  # as gguf's reader gives it
        shape = shape.tolist()
    if not isinstance(shape, tuple | list) or len(shape) != 2:
        raise InputError(f"shape is {brief(shape)}, but must be (N, K)")
    rows, cols = (whole("a size of shape", size, 0, MAX_SIZE) for size in shape)
    if cols % TYPES[type].weights:
        raise InputError(f"K is {cols}, but {type} needs a multiple of {TYPES[type].weights}")
    if rows * cols // GROUP > _MOST_GROUPS:
        raise InputError(f"shape is {rows, cols}, but holds more than {_MOST_GROUPS * GROUP:,}")
    return torch.Size((rows, cols))


def _unfilled(type: str, shape: Sequence[int]) -> QuantizedWeight:
    weight = QuantizedWeight.__new__(QuantizedWeight)
    weight.type, weight.shape = type, _checked_shape(shape, type)
    return weight


def _beside(other: torch.Tensor) -> Take:
    return lambda shape, dtype: other.new_empty(shape, dtype=dtype)


def _aligned(data: torch.Tensor) -> torch.Tensor:
    data = data.contiguous()
    return data if data.data_ptr() % 4 == 0 else data.clone()


def _convert(
    weight: QuantizedWeight,
    direction: _Direction,
    other: torch.Tensor,
    dtype: torch.dtype,
    rows: range | torch.Tensor,
) -> None:
    if not other.numel():
        return
    picks, first = (0, rows.start) if isinstance(rows, range) else (rows.data_ptr(), 0)
    fields = (*weight.fields, other.data_ptr(), picks, first, len(rows), direction)
    kernel = CONVERT.kernel_on(other.device, dtype, TYPE=weight.type)
    kernel.launch(CONVERT.params.pack(*fields), (weight.planes, other, rows))
