"""PyTorch's matrix products on the lab's GEMM, for a layer that multiplies by its own weights."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from llmspeed_lab.errors import InputError
from llmspeed_lab.families.gemm import gemm, tensor_core_gemm

_PRODUCTS = frozenset(
    {"addmm", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "tensordot", "_grouped_mm"}
    | {"conv1d", "conv2d", "conv3d", "multi_head_attention_forward"}
)


def multiply(
    input: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """`input @ matrix + bias`, for an input of any rank. The GEMM's epilogue adds the bias."""
    if input.shape[-1:] != matrix.shape[:1]:
        raise InputError(f"input has shape {list(input.shape)}, but must end in {matrix.size(0)}")
    *outer, width = input.shape
    x = input.reshape(math.prod(outer), width)
    if torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, matrix, bias = x.to(dtype), matrix.to(dtype), bias if bias is None else bias.to(dtype)

    beta = 0.0 if bias is None else 1.0
    if x.dtype in (torch.float16, torch.bfloat16):
        out = tensor_core_gemm(x, matrix, beta=beta, c=bias, out_dtype=x.dtype)
    else:
        out = gemm(x, matrix, beta=beta, c=bias)
    return out.view(*outer, matrix.size(1))


class ProductsOnLabGemm(TorchFunctionMode):
    """While it is entered, `layer`'s code runs as written, but its products go to `multiply`."""

    def __init__(self, layer: torch.nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name in _PRODUCTS:
            if (result := _on_lab_gemm(name, args, kwargs)) is not None:
                return result
            if any(map(self._is_a_weight, (*args, *kwargs.values()))):
                warnings.warn(
                    f"the lab's GEMM cannot stand in for this {name} with a weight of "
                    f"{type(self.layer).__name__}, so it stays on PyTorch's kernels",
                    stacklevel=2,
                )
        return func(*args, **kwargs)

    def _is_a_weight(self, operand: object) -> bool:
        base = getattr(operand, "_base", None)
        return any(weight is operand or weight is base for weight in self.layer.parameters())


def _linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor | None:
    return multiply(input, weight.t(), bias) if weight.ndim == 2 else None


def _on_lab_gemm(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    match name, args:
        case "linear", _:
            return _linear(*args, **kwargs)
        case _ if kwargs:
            return None
        case "addmm", (bias, x, matrix):
            return multiply(x, matrix, bias)
        case "matmul" | "mm", (x, matrix) if matrix.ndim == 2:
            return multiply(x, matrix)
        case "matmul" | "bmm", (xs, matrices) if xs.ndim == matrices.ndim == 3:
            if len(xs) == len(matrices) > 0:
                return torch.stack(list(map(multiply, xs, matrices)))
    return None
