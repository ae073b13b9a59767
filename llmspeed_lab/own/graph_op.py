"""The op that stands for a launcher's call in a graph of `torch.compile`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from llmspeed_lab.core.layout import refuse_gradient
from llmspeed_lab.errors import InputError
from llmspeed_lab.own.arguments import CType, is_real

_LIBRARY = torch.library.Library("llmspeed_lab", "FRAGMENT")
# `kinds` has a letter for each argument, which says in what list it is.
_LIBRARY.define(
    "launch(str launcher, str kinds, Tensor(a!)[] written, Tensor[] read, SymInt[] integers, "
    "float[] reals, Tensor(b!) state, Tensor(c!)[] result) -> ()",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_launchers: dict[str, Callable[..., Any]] = {}


def register(key: str, launcher: Callable[..., Any]) -> None:
    """A graph can hold a launcher's key, but not the launcher."""
    _launchers[key] = launcher


def new_state() -> torch.Tensor:
    """Stands for what a module changes besides its arguments, such as a `__device__` variable.

    Each launch claims to write it, so that the compiler neither drops nor reorders any.
    """
    with torch.inference_mode(False):
        return torch.zeros((), device="cpu")


def record_launch(
    key: str, state: torch.Tensor, arguments: Sequence[tuple[str, CType, Any]], returned: CType
) -> Any:
    """The arguments are checked when the graph runs, as in any other call."""
    lists: dict[str, list[Any]] = {kind: [] for kind in "wrif-"}
    kinds = ""
    for name, ctype, value in arguments:
        kind = _kind_of(name, ctype, value)
        lists[kind].append(int(value) if isinstance(value, bool) else value)
        kinds += kind
    result = []
    if returned.kind == "number":
        integer = torch.uint64 if returned.dtype == "uint64" else torch.int64
        dtype = torch.float64 if is_real(returned.dtype) else integer
        result.append(torch.empty((), dtype=dtype, device="cpu"))
    torch.ops.llmspeed_lab.launch(key, kinds, *(lists[kind] for kind in "wrif"), state, result)
    if not result:
        return None
    return result[0].item() != 0 if returned.dtype == "bool" else result[0].item()


def _kind_of(name: str, ctype: CType, value: Any) -> str:
    if isinstance(value, torch.Tensor):
        refuse_gradient(name, value)
        return "w" if ctype.kind == "output" else "r"
    if isinstance(value, int | torch.SymInt):
        return "i"
    if isinstance(value, float | torch.SymFloat):
        return "f"
    if value is None:
        return "-"
    raise InputError(f"{name} is a {type(value).__name__}, but must be a tensor or a number")


def _launch(
    launcher: str,
    kinds: str,
    written: list[torch.Tensor],
    read: list[torch.Tensor],
    integers: list[int],
    reals: list[float],
    state: torch.Tensor,
    result: list[torch.Tensor],
) -> None:
    lists = {"w": iter(written), "r": iter(read), "i": iter(integers), "f": iter(reals)}
    with torch.no_grad():
        value = _launchers[launcher](*(None if k == "-" else next(lists[k]) for k in kinds))
    for tensor in result:
        tensor.fill_(value)


_LIBRARY.impl("launch", _launch, "CompositeExplicitAutograd")
torch.library.register_fake("llmspeed_lab::launch", lambda *_: None, lib=_LIBRARY)
