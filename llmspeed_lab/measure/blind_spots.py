"""What a trace of a call leaves out. Traffic that was not counted is not zero."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.tracing import Observation, current_observation
from llmspeed_lab.measure.memory import cpu_profile
from llmspeed_lab.measure.pytorch_traffic import NO_TRAFFIC

_ASYNCHRONOUS = {"load", "multiply", "store"}  # the events of TMA and wgmma
_COMPILED_EVENT = "Torch-Compiled Region"


class BlindSpots(NamedTuple):
    pytorch_ops: tuple[str, ...]  # none of whose traffic is counted
    uses_tma_or_wgmma: bool  # whose accesses to shared memory are not
    is_compiled: bool = False  # by torch.compile
    counted_ops: tuple[str, ...] = ()  # PyTorch's or Triton's, of which only global traffic is

    def left_out(self, *, of_shared_memory: bool) -> list[str]:
        names = [f"PyTorch's {', '.join(self.pytorch_ops)}"] if self.pytorch_ops else []
        if of_shared_memory:
            names += [", ".join(self.counted_ops)] * bool(self.counted_ops)
            names += ["TMA and wgmma"] * self.uses_tma_or_wgmma
        return names


@contextmanager
def observed(observation: Observation) -> Iterator[Observation]:
    """Unlike a trace, the block need launch nothing on the emulator."""
    token = current_observation.set(observation)
    try:
        yield observation
    finally:
        current_observation.reset(token)


def blind_spots(fn: Callable[..., Any], *args: torch.Tensor) -> BlindSpots:
    """By the profiler, since a dispatch mode would import PyTorch's compiler, and turn it off."""
    events: list[Event] = []
    with cpu_profile() as recording, observed(Observation(events=events)):
        fn(*args)
    outermost = (event for event in recording.function_events if event.cpu_parent is None)
    ops = dict.fromkeys(name for event in outermost for name in _ops_with_traffic(event))
    return BlindSpots(
        tuple(ops),
        any(event.kind in _ASYNCHRONOUS for event in events),
        any(event.name.startswith(_COMPILED_EVENT) for event in recording.function_events),
    )


def _ops_with_traffic(event: Any) -> Iterator[str]:
    namespace, _, name = event.name.partition("::")
    if namespace == "aten" and name not in NO_TRAFFIC and not _may_be_view(name):
        yield name.strip("_")
    else:  # it may do its work by others, as `contiguous` does
        for child in event.cpu_children:
            yield from _ops_with_traffic(child)


def _may_be_view(name: str) -> bool:
    overloads = getattr(torch.ops.aten, name)
    return any(getattr(overloads, overload).is_view for overload in overloads.overloads())
