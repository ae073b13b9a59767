"""Sends a Triton kernel that is launched on CPU tensors to Triton's interpreter."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils._pytree import tree_leaves


@contextmanager
def interpreting_triton() -> Iterator[None]:
    """As for a CUDA kernel, the tensors decide where a launch runs.

    Triton's own switch, TRITON_INTERPRET, is for a whole process, and has to be set before anything
    imports Triton, as PyTorch may.
    """
    jit = sys.modules.get("triton.runtime.jit")
    if jit is None:  # so nobody has a kernel
        yield
        return
    with_grid = jit.KernelInterface.__getitem__

    def launch(kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A tensor descriptor, or a tensor that is read as another dtype, has a `base`.
        leaves = (getattr(leaf, "base", leaf) for leaf in tree_leaves((args, kwargs)))
        tensors = [leaf for leaf in leaves if hasattr(leaf, "untyped_storage")]
        if not tensors or not all(tensor.is_cpu for tensor in tensors):
            return with_grid(kernel, grid)(*args, **kwargs)
        from llmspeed_lab.measure.triton_interpreter import interpret

        return interpret(kernel, grid, args, kwargs, tensors)

    jit.KernelInterface.__getitem__ = lambda kernel, grid: functools.partial(launch, kernel, grid)
    try:
        yield
    finally:
        jit.KernelInterface.__getitem__ = with_grid


def with_triton(fn: Callable[..., Any]) -> Callable[..., Any]:
    return functools.partial(_call_with_triton, fn)


def _call_with_triton(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with interpreting_triton():
        return fn(*args, **kwargs)
