"""The traffic of PyTorch's ops: each reads its arguments once, and writes its results once."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from llmspeed_lab.core.dispatch import Onlooker
from llmspeed_lab.emulator.tracing import current_observation

# Besides views, these touch none of a tensor's elements, or only one.
NO_TRAFFIC = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"),
    *("resize_", "set_", "detach_", "result_type", "item", "is_nonzero", "_local_scalar_dense"),
}
# These take only the shape of their first argument, or overwrite it.
_FIRST_IS_UNREAD = {
    *("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_"),
    *("new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"),
    *("rand_like", "randn_like", "randint_like"),
}
# These read only some elements of their first argument, and the next write only some.
_GATHERS = {"embedding", "gather", "index", "index_select", "take", "nll_loss_forward"}
_SCATTERS = {"index_put_", "index_copy_", "index_add_", "scatter_", "scatter_add_"}


class Moved(NamedTuple):
    """One kernel's traffic in global memory."""

    name: str
    bytes: int


@dataclass
class Ledger:
    kernels: list[Moved] = field(default_factory=list)
    # Of PyTorch's ops, by the address of each tensor's storage.
    read: Counter[int] = field(default_factory=Counter)
    written: Counter[int] = field(default_factory=Counter)


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def counting_pytorch() -> Iterator[Ledger]:
    token = _ledger.set(ledger := Ledger())
    try:
        # Inference mode would show an op that is made of others as one.
        with torch.inference_mode(False), torch.no_grad(), _Counter(ledger):
            yield ledger
    finally:
        _ledger.reset(token)


def report_kernel(name: str, size: int) -> None:
    """For a kernel that neither PyTorch nor the emulator runs."""
    if ledger := _ledger.get():
        ledger.kernels.append(Moved(name, size))


def distinct_bytes(tensor: torch.Tensor) -> int:
    """An expanded tensor has each of its values only once."""
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return math.prod(size if stride else min(size, 1) for size, stride in sizes) * tensor.itemsize


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _Counter(Onlooker):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._ledger = ledger

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, seen = kwargs or {}, self._kernels_seen()
        if op.namespace == "aten" or not any(x.is_cpu for x in _dense_in((args, kwargs))):
            result = op(*args, **kwargs)
        else:  # a custom op, whose own kernels count if they can be seen
            with self:
                cpu = torch.DispatchKeySet(torch.DispatchKey.CPU)
                result = op.redispatch(cpu, *args, **kwargs)
        if seen == self._kernels_seen():
            self._count(op, args, kwargs, result)
        return result

    def _kernels_seen(self) -> int:
        observation = current_observation.get()
        return len(self._ledger.kernels) + (len(observation.launches) if observation else 0)

    def _count(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        name = op.overloadpacket.__name__
        if op.is_view or name in NO_TRAFFIC or torch.Tag.inplace_view in op.tags:
            return
        schema = op._schema.arguments
        given = dict(zip((each.name for each in schema), args, strict=False)) | dict(kwargs)
        unread = {each.name for each in schema if each.is_out}
        unread |= {schema[0].name} if name in _FIRST_IS_UNREAD else set()
        changed = [given.get(each.name) for each in schema if each.is_write]
        reads = _sizes([value for key, value in given.items() if key not in unread])
        writes = _sizes((result, changed))

        if name in _GATHERS:
            picked = args[1] if name == "nll_loss_forward" else result
            reads[args[0]] = min(reads[args[0]], picked.numel() * args[0].itemsize)
        elif name in _SCATTERS:
            del reads[args[0]]
            stored = max((x.numel() for x in reads), default=0)
            writes[args[0]] = min(writes[args[0]], stored * args[0].itemsize)
        for sizes, totals in ((reads, self._ledger.read), (writes, self._ledger.written)):
            for tensor, size in sizes.items():
                totals[storage_of(tensor)] += size
        if total := sum(reads.values()) + sum(writes.values()):
            self._ledger.kernels.append(Moved(name.replace("_to_copy", "to").strip("_"), total))


def _dense_in(nested: Any) -> list[torch.Tensor]:
    leaves = tree_leaves(nested)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout is torch.strided]


def _sizes(nested: Any) -> dict[torch.Tensor, int]:
    """A tensor that is named twice, as in x * x, moves once."""
    return {tensor: distinct_bytes(tensor) for tensor in _dense_in(nested)}
