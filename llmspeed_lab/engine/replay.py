"""Records a function's launches once, to repeat them without its Python."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.deferral import deferring

Work = Callable[[], torch.Tensor]
_pool: ContextVar[Any] = ContextVar("pool", default=None)


@dataclass(frozen=True)
class _CudaGraph:
    graph: torch.cuda.CUDAGraph
    result: torch.Tensor

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        return self.result


def recorded(work: Work, device: torch.device) -> Work:
    """Nothing runs yet. Every replay has the same arguments, and writes the same result tensor."""
    return _as_cuda_graph(work, device) if device.type == "cuda" else _as_list(work)


@contextmanager
def sharing_memory(earlier: Work | None) -> Iterator[None]:
    """Recordings made here use `earlier`'s pool, so their temporaries lie in the same places."""
    token = _pool.set(earlier.graph.pool() if isinstance(earlier, _CudaGraph) else None)
    try:
        yield
    finally:
        _pool.reset(token)


def build_ahead(work: Callable[[], object]) -> None:
    """Builds the kernels that `work` launches side by side, where it would build them in turn."""
    with deferring(keep_tensors=False) as launches:
        work()
    build_all(launch.kernel for launch in launches)


def _as_cuda_graph(work: Work, device: torch.device) -> Work:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capturing_stream(device)):  # the default stream cannot be captured
        graph.capture_begin(_pool.get(), capture_error_mode="thread_local")
        try:
            result = work()
        finally:
            graph.capture_end()
    return _CudaGraph(graph, result)


def _as_list(work: Work) -> Work:
    """The emulator's graph."""
    with deferring() as launches:
        result = work()

    def replay() -> torch.Tensor:
        for kernel, params, used in launches:
            kernel.launch(params, used)
        return result

    return replay


@functools.cache
def _capturing_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
