"""How much memory a call allocates."""

import itertools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.profiler import profile


def peak_memory(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> int:
    """The most bytes of tensors that `fn(*args)` holds at once: its result and its workspace.

    Tensors that existed before the call, such as its inputs, do not count. It measures the GPU of
    the arguments, or the CPU if they are there.
    """
    devices = [arg.device for arg in (*args, *kwargs.values()) if isinstance(arg, torch.Tensor)]
    gpus = [device for device in devices if device.type == "cuda"]
    if gpus:
        return _peak_on_gpu(lambda: fn(*args, **kwargs), gpus[0])
    if not devices and torch.cuda.is_initialized():  # a closure, whose tensors could be on either
        on_cpu: list[int] = []
        on_gpu = _peak_on_gpu(
            lambda: on_cpu.append(_peak_on_cpu(lambda: fn(*args, **kwargs))), None
        )
        return on_gpu or on_cpu[0]
    return _peak_on_cpu(lambda: fn(*args, **kwargs))


def peak_on(device: torch.device, call: Callable[[], object]) -> int:
    return _peak_on_gpu(call, device) if device.type == "cuda" else _peak_on_cpu(call)


def memory_capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cpu_profile(*, profile_memory: bool = False) -> Any:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it announces itself on stderr
    return profile(profile_memory=profile_memory, use_kineto=False)


def _peak_on_gpu(call: Callable[[], object], device: torch.device | None) -> int:
    """Counts the bytes asked for: the allocator may hand out a larger block that it has spare."""
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)
    call()
    return int(torch.cuda.memory_stats(device).get("requested_bytes.all.peak", 0) - before)


def _peak_on_cpu(call: Callable[[], object]) -> int:
    """The CPU allocator keeps no statistics, but it reports to the profiler."""
    with cpu_profile(profile_memory=True) as recording:
        call()
    events = [
        event
        for event in recording.kineto_results.events()
        if event.name() == "[memory]" and event.device_type().name == "CPU"
    ]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return int(max(itertools.accumulate(changes, initial=0)))
