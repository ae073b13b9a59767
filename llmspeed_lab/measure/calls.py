"""Calls a reader's function so that it leaves no mark, and takes its results apart."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.triton_launches import interpreting_triton

Results = dict[str, torch.Tensor]  # by where each lies in what was returned: "", or "[0]" and so on


@dataclass(frozen=True)
class Arguments:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    def copied(self) -> "Arguments":
        """With their strides, offsets and overlaps, on which a kernel's bug may depend."""
        storages: dict[int, Any] = {}
        return self._mapped(lambda x: copy.deepcopy(x.detach(), storages))

    def converted(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> "Arguments":
        """`convert` makes a new tensor of each that holds floats. The others are cloned."""

        def new_tensor(x: torch.Tensor) -> torch.Tensor:
            x = x.detach()
            if x.is_complex():
                return torch.view_as_complex(convert(_real(x)).contiguous())
            return convert(x) if x.is_floating_point() else x.clone()

        return self._mapped(new_tensor)

    def results_of(self, fn: Callable[..., Any], name: str) -> Results:
        """Each call draws the same random numbers, and the caller's generators do not move."""
        gpus = {x.device.index for x in self.tensors if x.is_cuda}
        with torch.random.fork_rng(gpus), interpreting_triton():
            returned = fn(*self.args, **self.kwargs)
        if not (results := take_apart(returned, name)):
            raise InputError(f"{name} returned {returned!r}, but must return a tensor, or several")
        return results

    def _mapped(self, new_tensor: Callable[[torch.Tensor], torch.Tensor]) -> "Arguments":
        def like(x: torch.Tensor) -> torch.Tensor:
            return new_tensor(x).requires_grad_(x.requires_grad)

        return Arguments(*tree_map_only(torch.Tensor, like, (self.args, self.kwargs)))


def tensors_in(nested: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def take_apart(value: Any, name: str, place: str = "") -> Results:
    if isinstance(value, torch.Tensor):
        return {place: _real(value.detach())}
    if value is None:  # as for a gradient that was not asked for
        return {}
    if not isinstance(value, Mapping | tuple | list):
        raise InputError(
            f"{name} returned a {type(value).__name__}{place and f' at {place}'}, but must return "
            "a tensor, or a tuple, list or dict of them"
        )
    results: Results = {}
    for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
        results |= take_apart(part, name, f"{place}[{key!r}]")
    return results


def _real(x: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
