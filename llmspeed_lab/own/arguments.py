"""Checks a launcher's arguments against its C types, and packs them."""

import numbers
import struct
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.layout import layout_key
from llmspeed_lab.errors import InputError


class CType(NamedTuple):
    """As lab::type_of in cuda/common/launchers.cuh describes it."""

    kind: str  # input, output (both pointers), number, stream, error, nothing or other
    dtype: str  # a torch dtype's name, or "other"

    def __str__(self) -> str:
        element = "" if self.dtype == "other" else f"{self.dtype} "
        return f"{element}tensor" if self.kind in ("input", "output") else self.dtype


def pack_argument(name: str, ctype: CType, value: Any) -> bytes:
    """The eight bytes of a lab::Slot."""
    if ctype.kind in ("input", "output"):
        return struct.pack("P", 0 if value is None else _address_of(name, ctype, value))
    if ctype.kind != "number" or ctype.dtype == "other":
        raise InputError(f"{name} has a C type that Python cannot pass: use pointers and numbers")

    if is_real(ctype.dtype):
        if not isinstance(value, numbers.Real):
            raise InputError(f"{name} is a {type(value).__name__}, but must be a number")
        return struct.pack("d", float(value))
    if not isinstance(value, numbers.Integral):
        raise InputError(f"{name} is a {type(value).__name__}, but must be an int")
    limits = None if ctype.dtype == "bool" else torch.iinfo(getattr(torch, ctype.dtype))
    lowest, highest = (limits.min, limits.max) if limits else (0, 1)
    if not lowest <= int(value) <= highest:
        raise InputError(f"{name} is {value}, but {ctype.dtype} holds {lowest} to {highest}")
    return struct.pack("Q", int(value) % 2**64)


def unpack_number(dtype: str, slot: bytes) -> int | float:
    number: int | float
    (number,) = struct.unpack("d" if is_real(dtype) else "Q" if dtype == "uint64" else "q", slot)
    return bool(number) if dtype == "bool" else number


def is_real(dtype: str) -> bool:
    return "float" in dtype


def _address_of(name: str, ctype: CType, tensor: Any) -> int:
    layout_key(name, tensor)  # refuses what is no plain tensor, or wants a gradient
    # PyTorch can do little with unsigned types, so the signed one of the same size will do.
    accepted = (ctype.dtype, ctype.dtype.removeprefix("u"))
    if ctype.dtype != "other" and str(tensor.dtype).removeprefix("torch.") not in accepted:
        raise InputError(f"{name} is {tensor.dtype}, but its C type needs torch.{ctype.dtype}")
    if not tensor.is_contiguous():
        raise InputError(
            f"{name} has strides {list(tensor.stride())}, which a pointer does not carry: "
            f"pass {name}.contiguous()"
        )
    return int(tensor.data_ptr())
