"""What a trace of a call leaves out. Traffic that was not counted is not zero."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from llmspeed_lab.emulator.tracing import log_events
from llmspeed_lab.measure.memory import cpu_profile

_ASYNCHRONOUS = {"load", "multiply", "store"}  # the events of TMA and wgmma
# Besides views, these touch none of a tensor's elements, or only one.
_NO_TRAFFIC = {
    *("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"),
    *("resize_", "set_", "detach_", "result_type", "item", "is_nonzero", "_local_scalar_dense"),
}


class BlindSpots(NamedTuple):
    pytorch_ops: tuple[str, ...]  # none of whose traffic is counted
    uses_tma_or_wgmma: bool  # whose accesses to shared memory are not

    def left_out(self, *, of_shared_memory: bool) -> list[str]:
        names = [f"PyTorch's {', '.join(self.pytorch_ops)}"] if self.pytorch_ops else []
        return names + ["TMA and wgmma"] * (of_shared_memory and self.uses_tma_or_wgmma)


def blind_spots(fn: Callable[..., Any], *args: torch.Tensor) -> BlindSpots:
    """By the profiler, since under a dispatch mode the lab's ops would take another path."""
    with cpu_profile() as recording:
        events = log_events(fn, *args)
    outermost = (event for event in recording.function_events if event.cpu_parent is None)
    ops = dict.fromkeys(name for event in outermost for name in _ops_with_traffic(event))
    return BlindSpots(tuple(ops), any(event.kind in _ASYNCHRONOUS for event in events))


def _ops_with_traffic(event: Any) -> Iterator[str]:
    namespace, _, name = event.name.partition("::")
    if namespace == "aten" and name not in _NO_TRAFFIC and not _may_be_view(name):
        yield name.strip("_")
    else:  # it may do its work by others, as `contiguous` does
        for child in event.cpu_children:
            yield from _ops_with_traffic(child)


def _may_be_view(name: str) -> bool:
    overloads = getattr(torch.ops.aten, name)
    return any(getattr(overloads, overload).is_view for overload in overloads.overloads())
