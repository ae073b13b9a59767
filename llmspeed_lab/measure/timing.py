"""Times calls on a GPU.

Each contender is captured in a CUDA graph, which leaves Python's time out, and rotates through
enough copies of its inputs that L2 cannot hold them. Contenders take turns, so that a GPU that
slows down as it heats up slows them all alike, and each figure is a median.
"""

import functools
import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from llmspeed_lab.errors import InputError
from llmspeed_lab.measure.calls import tensors_in

WARMUP = 3
ROUNDS = 7
_GRAPH_MS = 1.0  # the least that one timed graph lasts
_LONG_MS = 20.0  # beyond this, a first replay's extra cost is lost in the noise
_MOST_INPUT_SETS = 256
_HEAD_START_CYCLES = 200_000
_WIPED_BYTES_PER_SECOND = 100e9  # a quarter of an H100's rate, to allow for slower GPUs

Key = TypeVar("Key", bound=Hashable)
Arguments = tuple[Any, ...]
Check = Callable[[Any], None]


@dataclass(frozen=True)
class Timing:
    """Milliseconds per call: the median over the rounds, and the fastest and slowest of them."""

    ms: float
    min_ms: float
    max_ms: float
    graphed: bool  # False where a CUDA graph cannot hold the call; Python's time then counts too


def benchmark(
    fn: Callable[..., Any], /, *args: Any, warmup: int = WARMUP, iterations: int = ROUNDS
) -> Timing:
    """Time `fn(*args)` on the GPU, with a cold L2, over `iterations` rounds of 1 ms or more.

    Pass the tensors as `args`, so that they can be copied to defeat the cache.
    """
    return race({"fn": fn}, args, warmup=warmup, rounds=iterations)["fn"]


def race(
    contenders: Mapping[Key, Callable[..., Any]],
    args: Arguments,
    *,
    warmup: int = WARMUP,
    rounds: int = ROUNDS,
    checks: Mapping[Key, Check] | None = None,
    cold: bool = True,
) -> dict[Key, Timing]:
    """Time the contenders in turns. A check gets the output of its contender's last timed call."""
    if warmup < 0 or rounds < 1:
        raise InputError(
            f"warmup is {warmup} and iterations {rounds}, but they must be at least 0 and 1"
        )
    device = gpu_of(args)
    with torch.cuda.device(device), torch.no_grad():
        input_sets = _rotation(args, device) if cold else [args]
        torch.cuda.synchronize()
        with torch.cuda.stream(_side_stream(device)):  # the default stream cannot be captured
            runners = {key: _Runner(fn, input_sets, warmup) for key, fn in contenders.items()}
            for remaining in reversed(range(rounds)):
                for key, runner in runners.items():
                    runner.run_round(checks.get(key) if checks and not remaining else None)
        torch.cuda.synchronize()
    return {key: runner.timing() for key, runner in runners.items()}


def eager_microseconds(
    contenders: Mapping[Key, Callable[..., Any]], args: Arguments, calls: int = 200
) -> dict[Key, float]:
    """The time of a plain call from Python, in a loop, the launch included."""
    samples: dict[Key, list[float]] = {key: [] for key in contenders}
    with torch.cuda.device(gpu_of(args)):
        for _ in range(1 + 3 * ROUNDS):
            for key, fn in contenders.items():
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(calls):
                    fn(*args)
                torch.cuda.synchronize()
                samples[key].append((time.perf_counter() - start) / calls * 1e6)
    return {key: statistics.median(times[1:]) for key, times in samples.items()}


def give_memory_back() -> None:
    """Empties PyTorch's cache, and waits until the GPU is quiet again.

    The driver goes on working on freed memory in the background, evidently to wipe it. That takes
    a seventh of an H100's bandwidth from whatever is timed next, and no synchronisation awaits it.
    """
    reserved = torch.cuda.memory_reserved()
    torch.cuda.empty_cache()
    time.sleep(max(reserved - torch.cuda.memory_reserved(), 0) / _WIPED_BYTES_PER_SECOND)


def gpu_of(args: Arguments) -> torch.device:
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if on_gpu := [tensor.device for tensor in tensors if tensor.is_cuda]:
        return on_gpu[0]
    if tensors or not torch.cuda.is_available():
        raise InputError(
            "timing needs CUDA tensors: the emulator's time says nothing about a kernel's speed. "
            "Without a GPU, compare kernels by their traffic with lab.trace"
        )
    return torch.device("cuda", torch.cuda.current_device())


class _Runner:
    """One contender's rounds."""

    def __init__(
        self, fn: Callable[..., Any], input_sets: Sequence[Arguments], warmup: int
    ) -> None:
        self._fn, self._input_sets = fn, input_sets
        self._samples: list[float] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 1
        for _ in range(max(warmup, 1)):  # the first builds a kernel, or lets a library choose one
            self._make_calls()
        self._call_ms = elapsed_ms(self._make_calls)
        self._graphed = not _synchronises(self._make_calls)

    def run_round(self, check: Check | None) -> None:
        """Captures afresh: where a graph's buffers lie can change a small kernel's time."""
        while True:
            # A tenth to spare, so that noise does not put the round under the least.
            self._calls = max(len(self._input_sets), math.ceil(1.1 * _GRAPH_MS / self._call_ms))
            elapsed, output = self._time_graph(check) if self._graphed else self._time_eagerly()
            too_fast_to_tell = elapsed < _GRAPH_MS and self._calls < 2000
            self._call_ms = max(elapsed / self._calls, 5e-4)
            if not too_fast_to_tell:
                break
        self._samples.append(elapsed / self._calls)
        if check:
            check(output)

    def timing(self) -> Timing:
        samples = self._samples
        return Timing(statistics.median(samples), min(samples), max(samples), self._graphed)

    def _make_calls(self) -> Any:
        *earlier, last = itertools.islice(itertools.cycle(self._input_sets), self._calls)
        for args in earlier:
            self._fn(*args)
        return self._fn(*last)

    def _time_graph(self, check: Check | None) -> tuple[float, Any]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._graph.pool() if self._graph else None)
        try:
            output = self._make_calls()
        except BaseException:
            with warnings.catch_warnings(action="ignore"):  # of an empty graph, beside the error
                graph.capture_end()
            raise
        graph.capture_end()
        self._graph = graph  # keeps the pool, and so the memory, for the next round
        if self._calls * self._call_ms < _LONG_MS:
            graph.replay()
        for result in tensors_in(output) if check else ():
            poison(result)  # so that the check sees what the timed replay wrote
        return elapsed_ms(graph.replay), output

    def _time_eagerly(self) -> tuple[float, Any]:
        outputs = []
        return elapsed_ms(lambda: outputs.append(self._make_calls())), outputs[0]


def poison(output: torch.Tensor) -> None:
    """Fills it with NaN, or where its dtype has none, with the least likely number."""
    if output.is_floating_point() or output.is_complex():
        output.fill_(math.nan)
    else:
        output.fill_(True if output.dtype == torch.bool else torch.iinfo(output.dtype).min)


def give_head_start() -> None:
    """The GPU idles for a moment, so that the work is queued by the time its clock starts."""
    torch.cuda._sleep(_HEAD_START_CYCLES)


def elapsed_ms(work: Callable[[], object]) -> float:
    """The GPU's time for `work`, between two events on the current stream."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    give_head_start()
    start.record()
    work()
    end.record()
    end.synchronize()
    return max(float(start.elapsed_time(end)), 1e-3)


def _synchronises(call: Callable[[], object]) -> bool:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def _rotation(args: Arguments, device: torch.device) -> list[Arguments]:
    size = sum(arg.nbytes for arg in args if isinstance(arg, torch.Tensor) and arg.is_cuda)
    cache = torch.cuda.get_device_properties(device).L2_cache_size
    count = min(math.ceil(2 * cache / size), _MOST_INPUT_SETS) if size else 1
    return [args, *(tuple(map(_copy_with_layout, args)) for _ in range(count - 1))]


def _copy_with_layout(arg: Any) -> Any:
    """`clone` would compact a slice and realign it, and so time a different problem."""
    if not isinstance(arg, torch.Tensor) or not arg.is_cuda or arg.numel() == 0:
        return arg
    lead = int(arg.storage_offset()) % 256
    span = 1 + sum(
        (size - 1) * stride for size, stride in zip(arg.shape, arg.stride(), strict=True)
    )
    flat = arg.as_strided((lead + span,), (1,), arg.storage_offset() - lead)
    return flat.clone().as_strided(arg.shape, arg.stride(), lead)


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
