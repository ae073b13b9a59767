"""Swaps a model's linear layers, and its experts, for ones that multiply with the lab's GEMM."""

import copy
import functools
import warnings
from collections import Counter
from typing import Any, TypeVar

import torch

from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.models.products import ProductsOnLabGemm, multiply

Model = TypeVar("Model", bound=torch.nn.Module)

_NOTABLE_SHARE = 0.01  # below it lie such things as an image encoder's first convolution


class LabLinear(torch.nn.Linear):
    """`torch.nn.Linear`, with another kernel."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return multiply(input, self.weight.t(), self.bias)


class LabLayer(torch.nn.Module):
    """Mixed into a class with matrices and a `forward` of its own: experts, a router, Conv1D."""

    stock_class: type[torch.nn.Module]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with ProductsOnLabGemm(self):
            return super().forward(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find the mixed class by its name."""
        return _blank_layer, (self.stock_class,), vars(self)


def swap_linear_layers(model: Model) -> Model:
    """Make `model`'s linear layers and experts run on the lab's GEMM, in place. Returns `model`.

    Each layer stays the same object, so its parameters, their ties and names, and its hooks all
    stay too. A warning names the weights that stay on PyTorch's kernels, such as quantised ones.
    """
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    layers = {name: layer for name, layer in model.named_modules() if _can_swap(layer)}
    if not layers:
        raise InputError(f"model, a {type(model).__name__}, has no plain linear layer to swap")
    stock = {
        name: each for name, each in layers.items() if not isinstance(each, LabLinear | LabLayer)
    }
    for name, layer in stock.items():
        if "forward" in vars(layer):
            raise InputError(
                f"the forward of {name or 'model'} has been replaced, as a device_map does, so a "
                "swap would not take effect: swap the layers first"
            )
    _warn_of_the_rest(model)
    for layer in stock.values():
        kind: type = type(layer)
        layer.__class__ = _lab_class(kind)
    for layer in model.modules():
        _leave_fused_paths(layer)
    return model


def _matrices(layer: torch.nn.Module) -> list[torch.Tensor]:
    """The layer's own matrices and stacks of them, but for tables that it looks rows up in."""
    if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
        return []
    return [
        weight
        for name, weight in layer.named_parameters(recurse=False)
        if sum(size > 1 for size in weight.shape) > 1 and "embed" not in name
    ]


def _can_swap(layer: torch.nn.Module) -> bool:
    if type(layer) in (torch.nn.Linear, LabLinear):
        return True
    matrices = _matrices(layer)
    return (
        bool(matrices)
        and all(type(each) is torch.nn.Parameter and each.dtype in DTYPE_NAMES for each in matrices)
        # PyTorch's other layers, such as convolutions, do their products in one fused call.
        and not type(layer).__module__.startswith("torch.")
        and not isinstance(layer, torch.nn.modules.conv._ConvNd)
        and not any(_matrices(inner) for inner in layer.modules() if inner is not layer)
    )


@functools.cache
def _lab_class(stock: type[torch.nn.Module]) -> type[torch.nn.Module]:
    if stock is torch.nn.Linear:
        return LabLinear
    return type(f"Lab{stock.__name__}", (LabLayer, stock), {"stock_class": stock})


def _blank_layer(stock: type) -> torch.nn.Module:
    return object.__new__(_lab_class(stock))


def _leave_fused_paths(layer: Any) -> None:
    """Some layers can hand their weights to one kernel, which would go round the swap."""
    if isinstance(layer, torch.nn.TransformerEncoder):
        layer.use_nested_tensor = False
    elif isinstance(layer, torch.nn.TransformerEncoderLayer):
        layer.activation_relu_or_gelu = 0
    elif isinstance(layer, LabLayer) and hasattr(layer, "_apply_gate"):  # transformers' experts
        config: Any = copy.deepcopy(layer.config)  # other models may share it
        config._experts_implementation = "eager"
        layer.config = config


def _warn_of_the_rest(model: torch.nn.Module) -> None:
    total, rest = 0, Counter[str]()
    for layer in model.modules():
        weights = sum(matrix.numel() for matrix in _matrices(layer))
        total += weights
        if weights and not _can_swap(layer):
            rest[type(layer).__name__] += weights
    if rest.total() > _NOTABLE_SHARE * total:
        warnings.warn(
            f"{rest.total() / total:.0%} of {type(model).__name__}'s matrix weights stay on "
            f"PyTorch's kernels: those in {', '.join(name for name, _ in rest.most_common())}",
            stacklevel=3,
        )
