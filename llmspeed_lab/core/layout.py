"""A tensor without its values: all that validation and planning look at, and cache by."""

from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from llmspeed_lab.errors import InputError
from llmspeed_lab.multiples import round_up

VECTOR_BYTES = 16
MAX_SIZE = 10**9  # of one dimension, so that kernels can add two indices in 32 bits

LayoutKey = tuple[torch.Size, tuple[int, ...], torch.dtype, torch.device, int]


def layout_key(name: str, tensor: Any) -> LayoutKey:
    """The fields of a Layout as a plain tuple, which is quicker to make on every call."""
    try:
        if tensor.requires_grad:
            refuse_gradient(name, tensor)
        if forward_ad._current_level >= 0:
            refuse_tangent(name, tensor)
        if tensor.layout is torch.strided and not tensor.is_neg():
            misalignment = tensor.data_ptr() % VECTOR_BYTES
            return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, misalignment
    except InputError:
        raise
    except (AttributeError, RuntimeError):
        pass
    check_is_tensor(name, tensor)
    raise InputError(
        f"{name} must be an ordinary dense tensor: not sparse, nested, lazily negated or wrapped"
    )


def check_is_tensor(name: str, value: Any) -> None:
    if not isinstance(value, torch.Tensor):
        raise InputError(f"{name} is a {type(value).__name__}, but must be a tensor")


def refuse_gradient(name: str, tensor: torch.Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            f"{name} requires a gradient, and this call has no backward pass. To train through a "
            "kernel, wrap it in torch.library.custom_op and give that a backward, as lesson 52 "
            "does; docs/training.md lists the lab's ops that have one (only without out=). If "
            "you are not training, call it under torch.no_grad()"
        )


def refuse_tangent(name: str, tensor: torch.Tensor) -> None:
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise InputError(f"{name} has a tangent, but no op has forward-mode derivatives")


class Layout(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    misalignment: int  # of its first element, in bytes

    def transposed(self) -> "Layout":
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])

    def has_vector_rows(self) -> bool:
        """Whether the last dimension is contiguous, and made of whole, aligned 16-byte vectors."""
        *outer, (width, step) = zip(self.shape, self.strides, strict=True)
        lengths = [width, *(stride for size, stride in outer if size > 1)]
        whole = all(length * self.dtype.itemsize % VECTOR_BYTES == 0 for length in lengths)
        return whole and step == 1 and self.misalignment == 0


def check_rank(name: str, layout: Layout, dimensions: tuple[str, ...]) -> None:
    if len(layout.shape) != len(dimensions):
        raise InputError(
            f"{name} has shape {list(layout.shape)}, but must have {len(dimensions)} dimensions: "
            f"[{', '.join(dimensions)}]"
        )
    if max(layout.shape) > MAX_SIZE:
        raise InputError(f"{name} has shape {list(layout.shape)}, but sizes stop at {MAX_SIZE:,}")


def check_shape(name: str, layout: Layout, shape: tuple[int, ...]) -> None:
    if layout.shape != shape:
        raise InputError(
            f"{name} has shape {list(layout.shape)}, but must have shape {list(shape)}"
        )


def check_dtype(name: str, layout: Layout, dtype: torch.dtype, like: str) -> None:
    if layout.dtype != dtype:
        raise InputError(f"{name} is {layout.dtype}, but must be {dtype}, like {like}")


def check_one_device(**layouts: Layout | None) -> None:
    (first, device), *others = ((name, each.device) for name, each in layouts.items() if each)
    for name, other in others:
        if other != device:
            raise InputError(f"{name} is on {other}, but must be on {device}, like {first}")


def check_out(out: Layout, shape: tuple[int, ...]) -> None:
    check_shape("out", out, shape)
    if 0 in shape:
        return
    reach = 0
    for stride, size in sorted(zip(out.strides, out.shape, strict=True)):
        if size > 1 and stride <= reach:
            raise InputError(
                f"out has strides {list(out.strides)}, so its elements may overlap: "
                "pass one that is not expanded"
            )
        reach += (size - 1) * stride


def with_vector_rows(tensor: torch.Tensor) -> torch.Tensor:
    """A copy whose rows are filled up with zeros, for a layout that a stage cannot read in place.

    `.contiguous()` would not do: it neither realigns a tensor nor pads its rows.
    """
    *outer, width = tensor.shape
    padded = round_up(width, VECTOR_BYTES // tensor.element_size())
    copy = tensor.new_empty((*outer, padded))
    copy[..., :width] = tensor
    copy[..., width:] = 0
    return copy
