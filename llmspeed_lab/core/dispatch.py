"""Registers an op with PyTorch's dispatcher, and says when a call has to go through it."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import (
    DispatchKey,
    DispatchKeySet,
    _any_requires_grad,
    _ExcludeDispatchKeyGuard,
    _get_dispatch_stack_at,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.utils._python_dispatch import TorchDispatchMode

from llmspeed_lab.core.layout import check_is_tensor, refuse_gradient, refuse_tangent
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError

_LIBRARY = torch.library.Library("llmspeed_lab", "FRAGMENT")
_AUTOCAST_KEYS = {"cpu": DispatchKey.AutocastCPU, "cuda": DispatchKey.AutocastCUDA}

Cast = Callable[..., tuple[Any, ...]]  # from autocast's dtype and an op's arguments to new ones


class Onlooker(TorchDispatchMode):
    """A mode that counts PyTorch's ops. Under it the lab's take their usual path."""


def needs_dispatcher(out: Any, first: Any, second: Any, third: Any) -> bool:
    """Whether PyTorch has to see a call on these inputs. Any other runs its plan directly.

    As for PyTorch's own ops, neither autocast nor autograd applies to a call with `out`.
    """
    if is_compiling() or (_len_torch_dispatch_stack() and not _is_only_looked_at()):
        return True
    return out is None and (
        _is_any_autocast_enabled()
        or (torch.is_grad_enabled() and _any_requires_grad(first, second, third))
    )


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    cast: Cast | None = None,
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Any:
    """An op that `run` computes, and whose results `fake` only lays out.

    `torch.library.custom_op` would import the compiler on an op's first call.
    """
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op = getattr(torch.ops.llmspeed_lab, name).default
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    backward = backward or functools.partial(_no_backward, name)
    torch.library.register_autograd(op, backward, setup_context=save, lib=_LIBRARY)
    if cast:
        for device, key in _AUTOCAST_KEYS.items():
            _LIBRARY.impl(name, functools.partial(_autocast, op, cast, device), key.name)
    return op


def lowered(tensor: torch.Tensor | None, dtype: torch.dtype) -> torch.Tensor | None:
    """Autocast leaves float64, FP8 and integers alone."""
    return tensor.to(dtype) if tensor is not None and tensor.dtype in DTYPE_NAMES else tensor


def check_tensors(required: dict[str, Any], optional: dict[str, Any], *, gradients: bool) -> None:
    """What the dispatcher would refuse in its own words, or let pass and get wrong."""
    given = {name: tensor for name, tensor in optional.items() if tensor is not None}
    for name, tensor in {**required, **given}.items():
        check_is_tensor(name, tensor)
        if forward_ad._current_level >= 0:
            refuse_tangent(name, tensor)
        if not gradients:
            refuse_gradient(name, tensor)


def call(op: Any, out: torch.Tensor | None, *args: Any) -> list[torch.Tensor]:
    """The results of `op`. It changes no tensor, so with `out` the first is copied there."""
    if out is None:
        return _as_list(op(*args))
    with torch.autocast(out.device.type, enabled=False):
        result, *others = _as_list(op(*args))
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise InputError(f"out is {_describe(out)}, but must be {_describe(result)}")
    return [out.copy_(result), *others]


def _is_only_looked_at() -> bool:
    modes = map(_get_dispatch_stack_at, range(_len_torch_dispatch_stack()))
    return all(isinstance(mode, Onlooker) for mode in modes)


def _autocast(op: Any, cast: Cast, device: str, *args: Any) -> Any:
    """`torch.library.register_autocast` casts to one dtype, whichever the user has chosen."""
    with _ExcludeDispatchKeyGuard(DispatchKeySet(_AUTOCAST_KEYS[device])):
        return op(*cast(torch.get_autocast_dtype(device), *args))


def _no_backward(name: str, context: Any, *gradients: torch.Tensor) -> None:
    raise InputError(
        f"{name} has no gradient of its own: flash_attention can be differentiated once, and "
        "gemm and tensor_core_gemm any number of times"
    )


def _as_list(results: torch.Tensor | tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    return [results] if isinstance(results, torch.Tensor) else list(results)


def _describe(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} with shape {list(tensor.shape)} on {tensor.device}"
