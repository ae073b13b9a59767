"""`CUDAProfiler`: the time of a block of lab ops, and how near it came to the GPU's ceilings."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from llmspeed_lab.bench.speeds import speeds_for
from llmspeed_lab.core.observers import Launch, Work, observing
from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.timing import give_head_start, race

__all__ = ["CUDAProfiler", "Metrics"]

Bound = Literal["compute", "memory", "latency"]

# A block that reaches less of both ceilings is held back by neither: it is waiting.
_LEAST_BINDING_SHARE = 0.25


@dataclass(frozen=True)
class Metrics(Mapping[str, Any]):
    """Read as attributes or by key. What cannot be known is None."""

    name: str
    flops: int | None = None  # of the lab's ops alone; masked pairs do not count
    least_bytes: int | None = None  # their inputs read once, and their outputs written once
    elapsed_ms: float | None = None
    tflops: float | None = None
    memory_bandwidth_gb: float | None = None  # least_bytes per second, in GB/s
    compute_utilization: float | None = None  # 0 to 1, of what cuBLAS reaches on the same units
    memory_utilization: float | None = None  # 0 to 1, of what a large copy reaches
    bound: Bound | None = None

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


class CUDAProfiler:
    """Times named blocks on the GPU's own clock, without making them wait for it."""

    def __init__(self) -> None:
        self._blocks: dict[str, _Block] = {}  # in the order in which they ended

    @contextmanager
    def profile(self, name: str) -> Iterator[None]:
        """Measure the block as it runs, gaps included: call each op once first, to build it."""
        if not isinstance(name, str):
            raise InputError(f"name is a {type(name).__name__}, but must be a str")
        block = _Block()
        # A backward pass on a GPU would otherwise run on another thread, out of sight.
        with observing(block.see), torch.autograd.set_multithreading_enabled(False):
            yield
        block.finish()
        self._blocks.pop(name, None)
        self._blocks[name] = block

    def get_metrics(self, name: str | None = None) -> Metrics:
        """Of the last block with this name, or else the last of all. Waits for it to finish."""
        if not self._blocks:
            raise InputError('nothing has been profiled: use `with profiler.profile("name"):`')
        name = next(reversed(self._blocks)) if name is None else name
        if name not in self._blocks:
            known = ", ".join(map(repr, self._blocks))
            raise InputError(f"no block is named {name!r}; the blocks are {known}")
        block = self._blocks[name]
        elapsed_ms = block.elapsed_ms()
        ceilings = _ceilings_of(block.launches) if elapsed_ms else None
        return summarise(name, block.launches, elapsed_ms, ceilings)

    def compare_with_reference(
        self, custom_func: Callable[..., Any], reference_func: Callable[..., Any], *args: Any
    ) -> dict[str, float | None]:
        """Race the two on `args`, as `lab.benchmark` times them. A `speedup` over 1 is a gain."""
        contenders = {"custom_func": custom_func, "reference_func": reference_func}
        for name, fn in contenders.items():
            if not callable(fn):
                raise InputError(f"{name} is a {type(fn).__name__}, but must be callable")
        on_gpu = [arg.is_cuda for arg in args if isinstance(arg, torch.Tensor)]
        if not (any(on_gpu) if on_gpu else torch.cuda.is_available()):
            for fn in contenders.values():
                fn(*args)  # so that a call that would fail on a GPU fails here too
            return dict.fromkeys(("custom_ms", "reference_ms", "speedup"))
        custom, reference = (timing.ms for timing in race(contenders, args).values())
        return {"custom_ms": custom, "reference_ms": reference, "speedup": reference / custom}


def summarise(
    name: str,
    launches: Sequence[Launch],
    elapsed_ms: float | None,
    ceilings: Mapping[str, float] | None,
) -> Metrics:
    """`ceilings` is the outcome of the experiment of that name."""
    if not launches:
        return Metrics(name, elapsed_ms=elapsed_ms)
    works = [launch.work() for launch in launches]
    total = Work(*map(sum, zip(*works, strict=True)))
    metrics = Metrics(name, total.flops, total.least_bytes, elapsed_ms)
    if not elapsed_ms:
        return metrics
    gb_per_s = total.least_bytes / elapsed_ms / 1e6
    metrics = replace(metrics, tflops=total.flops / elapsed_ms / 1e9, memory_bandwidth_gb=gb_per_s)
    if ceilings is None:
        return metrics

    pairs = zip(launches, works, strict=True)
    least_ms = sum(work.flops / _peak_tflops(launch, ceilings) / 1e9 for launch, work in pairs)
    compute, memory = least_ms / elapsed_ms, gb_per_s / 1e3 / ceilings["memory TB/s"]
    nearer: Bound = "compute" if compute >= memory else "memory"
    return replace(
        metrics,
        compute_utilization=min(compute, 1.0),
        memory_utilization=min(memory, 1.0),
        bound=nearer if max(compute, memory) >= _LEAST_BINDING_SHARE else "latency",
    )


def _peak_tflops(launch: Launch, ceilings: Mapping[str, float]) -> float:
    if not launch.tensor_cores:
        return ceilings["CUDA cores TFLOP/s"]
    # Measured in 16 bits. By NVIDIA's specifications, 8 bits go at twice that rate.
    return ceilings["tensor cores TFLOP/s"] * (2 if launch.eight_bits else 1)


class _Block:
    """The launches of one `with`, and a pair of events on each stream that they went to."""

    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self._starts: dict[torch.cuda.Stream, torch.cuda.Event] = {}
        self._ends: dict[torch.cuda.Stream, torch.cuda.Event] = {}
        self._timed = torch.cuda.is_available() and not torch.cuda.is_current_stream_capturing()
        if self._timed:
            give_head_start()
            self._start_on(torch.cuda.current_stream())

    def see(self, launch: Launch) -> None:
        on_gpu = launch.device.type == "cuda"
        if on_gpu and torch.cuda.is_current_stream_capturing():
            self._timed = False
            return  # it is being put into a graph, not run
        self.launches.append(launch)
        self._timed &= on_gpu  # the emulator's time is no speed
        if self._timed:
            self._start_on(torch.cuda.current_stream(launch.device))

    def finish(self) -> None:
        if self._timed:
            self._ends = {stream: _event_on(stream) for stream in self._starts}

    def elapsed_ms(self) -> float | None:
        for end in self._ends.values():
            end.synchronize()
        spans = (
            float(start.elapsed_time(end))
            for first, start in self._starts.items()
            for last, end in self._ends.items()
            if first.device == last.device
        )
        return max(spans, default=None)

    def _start_on(self, stream: torch.cuda.Stream) -> None:
        if stream not in self._starts:
            self._starts[stream] = _event_on(stream)


def _event_on(stream: torch.cuda.Stream) -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record(stream)
    return event


def _ceilings_of(launches: Sequence[Launch]) -> Mapping[str, float] | None:
    """Measured once per process, on the one GPU that ran these, if it has the memory to spare."""
    devices = {launch.device for launch in launches}
    if len(devices) == 1:
        with torch.cuda.device(*devices), suppress(torch.OutOfMemoryError):
            speeds = speeds_for()
            return speeds.experiment("ceilings") if speeds.is_live else None
    return None
