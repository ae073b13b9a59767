"""Records a function's launches once, to repeat them without its Python."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch

from llmspeed_lab.jit.batch import build_all
from llmspeed_lab.jit.deferral import deferring

Work = Callable[[], torch.Tensor]


class _CudaGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    result: torch.Tensor

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        return self.result


def recorded(work: Work, device: torch.device, beside: Work | None = None) -> Work:
    """Nothing runs yet. Every replay has the same arguments, and writes the same result tensor.

    It shares its memory with the recording `beside`, so a result lasts until either runs again.
    """
    return _as_cuda_graph(work, device, beside) if device.type == "cuda" else _as_list(work)


def build_ahead(work: Callable[[], object]) -> None:
    """Builds the kernels that `work` launches side by side, where it would build them in turn."""
    with deferring(keep_tensors=False) as launches:
        work()
    build_all(launch.kernel for launch in launches)


def _as_cuda_graph(work: Work, device: torch.device, beside: Work | None) -> Work:
    graph = torch.cuda.CUDAGraph()
    pool = beside.graph.pool() if isinstance(beside, _CudaGraph) else None
    with torch.cuda.stream(_capturing_stream(device)):  # the default stream cannot be captured
        graph.capture_begin(pool, capture_error_mode="thread_local")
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
