"""The sizes of a grouped product's groups: checked on the host, or left where they are."""

import operator
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.layout import Layout, layout_key
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.structs import INT, POINTER, Struct, array_of

MAX_GROUPS = 512
GROUP_SIZES = Struct(
    "GroupSizes", on_device=POINTER, count=INT, are_64_bit=INT, from_host=array_of(INT, MAX_GROUPS)
)

_INTEGERS = (torch.int32, torch.int64)
_NOT_SIZES = "group_sizes must be a list of integers, or a 1-D tensor of int32 or int64"

GivenSizes = Sequence[int] | torch.Tensor


class GroupSizes(NamedTuple):
    groups: int
    from_host: tuple[int, ...] = ()
    on_device: torch.Tensor | None = None  # for the kernel to read, and to clamp

    def fields(self) -> tuple[int, int, int, bytes]:
        """The values of GROUP_SIZES."""
        if (tensor := self.on_device) is not None:
            return tensor.data_ptr(), self.groups, tensor.dtype == torch.int64, b""
        return 0, self.groups, 0, struct.pack(f"{self.groups}i", *self.from_host)

    def snapshot(self) -> "GroupSizes":
        """To be read later, when the caller may have overwritten its tensor."""
        return self if self.on_device is None else self._replace(on_device=self.on_device.clone())

    def clamped(self, total: int, unit: int) -> list[int]:
        """The sizes that the kernel goes by. This waits for the GPU if they are there."""
        sizes = []
        for given in self.from_host if self.on_device is None else self.on_device.tolist():
            sizes.append(min(max(given, 0), total) // unit * unit)
            total -= sizes[-1]
        return sizes


def read_group_sizes(given: Any, device: torch.device, total: int, unit: int) -> GroupSizes:
    """On the host, they must be multiples of `unit` that add up to `total`."""
    if not hasattr(given, "__len__") or isinstance(given, str | bytes | dict | set):
        raise InputError(f"{_NOT_SIZES}, but is a {type(given).__name__}")
    if isinstance(given, torch.Tensor):
        layout = Layout(*layout_key("group_sizes", given))
        if len(layout.shape) != 1 or layout.dtype not in _INTEGERS:
            raise InputError(f"{_NOT_SIZES}, but is {layout.dtype} of shape {list(layout.shape)}")
        if layout.device not in (device, torch.device("cpu")):
            raise InputError(f"group_sizes is on {layout.device}, but a is on {device}")
    try:
        if len(given) > MAX_GROUPS:
            raise InputError(f"there are {len(given):,} groups, but the limit is {MAX_GROUPS}")
        if isinstance(given, torch.Tensor) and is_out_of_reach(given):
            return GroupSizes(len(given), on_device=given.contiguous())
        sizes = tuple(map(operator.index, given.tolist() if torch.is_tensor(given) else given))
    except TypeError:
        raise InputError(f"{_NOT_SIZES}, but holds something else") from None
    _check_on_host(sizes, total, unit)
    return GroupSizes(len(sizes), sizes)


def is_out_of_reach(sizes: torch.Tensor) -> bool:
    """Whether reading them would make the host wait."""
    return sizes.is_cuda


def _check_on_host(sizes: Sequence[int], total: int, unit: int) -> None:
    for group, size in enumerate(sizes):
        if size < 0 or size % unit:
            need = "0 or more" if size < 0 else f"a multiple of {unit}"
            raise InputError(f"group_sizes[{group}] is {size}, but must be {need}")
    if sum(sizes) != total:
        side = "rows" if unit == 1 else "columns"
        raise InputError(f"group_sizes add up to {sum(sizes):,}, but a has {total:,} {side}")
