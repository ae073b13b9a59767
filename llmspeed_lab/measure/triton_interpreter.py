"""Runs one launch in Triton's interpreter, with its accesses checked and counted.

The interpreter runs a kernel's Python on NumPy arrays, one program after the other. It follows any
address, computes with BF16 as if it were an integer, and lacks libdevice: this mends all three.
"""

import functools
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from torch.utils._python_dispatch import _disable_current_modes
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder
from triton.runtime.jit import JITFunction, KernelInterface

from llmspeed_lab.errors import KernelError
from llmspeed_lab.measure.pytorch_traffic import report_kernel

_LIBDEVICE = (
    *("exp", "exp2", "expm1", "log", "log2", "log1p", "pow", "sqrt", "rsqrt", "erf", "erfc"),
    *("tanh", "sin", "cos", "tan", "asin", "acos", "atan", "floor", "ceil", "trunc"),
)
_ARITHMETIC = ("unary_op", "binary_op", "ternary_op", "create_fma", "create_dot")
# Of each kind of access: what to call it, and the place of its mask among the arguments.
_ACCESSES = {"create_masked_load": ("load", 1), "create_masked_store": ("store", 2)}


def interpret(
    kernel: Any,
    grid: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    tensors: Sequence[torch.Tensor],
) -> None:
    function = kernel
    while isinstance(function, KernelInterface):  # under triton.autotune and the like
        function = function.fn
    memory = _Memory(function, tensors)
    with (
        _interpreting(),
        _with_bf16(),
        _with_libdevice(function),
        memory.watched(),
        _disable_current_modes(),
    ):
        try:
            with np.errstate(all="ignore"):  # masked lanes compute too
                kernel.run(*args, grid=grid, warmup=False, **kwargs)
        except InterpreterError:
            if memory.fault:
                raise memory.fault from None
            raise
    report_kernel(function.__name__, memory.bytes_moved)


@contextmanager
def _patched(*changes: tuple[object, str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        yield


@contextmanager
def _interpreting() -> Iterator[None]:
    """Makes every `triton.jit` function, Triton's own included, act as an interpreted one."""
    # The interpreter replaces the builtins of those modules that a function's globals hold.
    language = interpreter._patch_lang(types.SimpleNamespace(__globals__={0: tl, 1: tl.core}))
    interpreted = functools.cache(InterpretedFunction)

    def run(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return interpreted(function.fn).run(*args, **kwargs)

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return interpreted(function.fn).rewrite()(*args, **kwargs)

    def as_method(function: Any, tensor: Any, _: Any = None) -> Any:  # as in x.sum()
        return function if tensor is None else functools.partial(function, tensor)

    try:
        with _patched(
            (interpreter, "_patch_lang", lambda _: interpreter._LangPatchScope()),  # done above
            (tl.tensor, "__index__", lambda x: x.handle.data.item()),  # NumPy 2.4 needs `item`
            (Autotuner, "run", _run_first_configuration),
            (JITFunction, "run", run),
            *((kind, "__call__", call) for kind in (JITFunction, InterpretedFunction)),
            *((kind, "__get__", as_method) for kind in (JITFunction, InterpretedFunction)),
        ):
            yield
    finally:
        language.restore()


def _run_first_configuration(tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """There is no time by which to choose another."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    config = tuner.prune_configs(kwargs)[0]
    kwargs |= config.all_kwargs()
    if config.pre_hook:
        config.pre_hook(tuner.nargs | kwargs)
    tuner.nargs = None
    return tuner.fn.run(*args, **kwargs)


@contextmanager
def _with_libdevice(function: Any) -> Iterator[None]:
    """CUDA's mathematical functions are empty stubs to the interpreter."""

    def elementwise(op: Callable[..., torch.Tensor], *operands: Any) -> Any:
        like = next(each for each in operands if isinstance(each, tl.tensor))
        values = (each.handle.data if isinstance(each, tl.tensor) else each for each in operands)
        result = op(*(torch.tensor(np.array(each)) for each in values)).numpy()
        return tl.tensor(TensorHandle(result.astype(like.handle.data.dtype), like.dtype), like.type)

    ops = {name: getattr(torch, name) for name in _LIBDEVICE} | {"rint": torch.round}
    stand_ins = {name: functools.partial(elementwise, op) for name, op in ops.items()}
    imported = {
        alias: stand_ins[value.__name__]
        for alias, value in function.__globals__.items()
        if isinstance(value, types.FunctionType)
        and value.__module__ == libdevice.__name__
        and value.__name__ in stand_ins
    }
    originals = {alias: function.__globals__[alias] for alias in imported}
    function.__globals__.update(imported)
    try:
        with _patched(*((libdevice, name, each) for name, each in stand_ins.items())):
            yield
    finally:
        function.__globals__.update(originals)


def _with_bf16() -> Any:
    """NumPy has no BF16, so each operation on it is done in FP32 and rounded."""
    builder, reduction = interpreter_builder, interpreter.ReduceScanOpInterface
    cast, reduce = builder.cast_impl, reduction.apply

    def cast_through_fp32(source: Any, to: Any) -> Any:
        if to.scalar == tl.bfloat16:
            return _narrowed(cast(_widened(source), tl.float32).data)
        return cast(_widened(source), to)

    def reduce_in_fp32(op: Any, operands: Any) -> Any:
        if not isinstance(operands, tuple):
            return reduce(op, operands)  # which comes back here with a tuple
        wide = tuple(x.to(tl.float32) if x.dtype == tl.bfloat16 else x for x in operands)
        pairs = zip(operands, reduce(op, wide), strict=True)
        return tuple(y.to(x.dtype) if x.dtype == tl.bfloat16 else y for x, y in pairs)

    return _patched(
        (builder, "cast_impl", cast_through_fp32),
        (builder, "get_bf16", lambda value: _narrowed(np.array([value], np.float32))),
        (reduction, "apply", reduce_in_fp32),
        *((builder, name, _in_fp32(getattr(builder, name))) for name in _ARITHMETIC),
    )


def _in_fp32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def widely(*operands: Any) -> Any:
        # The last has the result's type: a product's is its accumulator.
        last = [each for each in operands if isinstance(each, TensorHandle)][-1]
        result = operation(*map(_widened, operands))
        is_narrow = last.dtype.scalar == tl.bfloat16 and result.data.dtype == np.float32
        return _narrowed(result.data) if is_narrow else result

    return widely


def _widened(value: Any) -> Any:
    if not isinstance(value, TensorHandle) or value.dtype.scalar != tl.bfloat16:
        return value
    return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _narrowed(values: Any) -> Any:
    bits = torch.tensor(np.array(values)).bfloat16().view(torch.uint16)
    return TensorHandle(bits.numpy(), tl.bfloat16)


class _Memory:
    """The tensors of a launch. An access outside them could damage the process."""

    def __init__(self, function: Any, tensors: Sequence[torch.Tensor]) -> None:
        self._function = function
        storages = (tensor.untyped_storage() for tensor in tensors)
        self._spans = {(each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages}
        self.bytes_moved = 0
        self.fault: KernelError | None = None

    def watched(self) -> Any:
        builder = interpreter_builder
        update, to_pointer = builder.create_atomic_rmw, builder.create_int_to_ptr

        def watch(name: str) -> Callable[..., Any]:
            access, (verb, mask_place) = getattr(builder, name), _ACCESSES[name]

            def watched_access(*args: Any, **kwargs: Any) -> Any:
                self._access(verb, args[0], args[mask_place])
                return access(*args, **kwargs)

            return watched_access

        def watched_update(op: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
            self._access("atomic", pointers, mask)
            return update(op, pointers, values, mask, *rest)

        def trusted_pointer(*args: Any) -> Any:
            self._spans.add((1, 2**63))  # it may lead to a tensor that is no argument
            return to_pointer(*args)

        return _patched(
            *((builder, name, watch(name)) for name in _ACCESSES),
            (builder, "create_atomic_rmw", watched_update),
            (builder, "create_int_to_ptr", trusted_pointer),
        )

    def _access(self, verb: str, pointers: Any, mask: Any) -> None:
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        self.bytes_moved += width * addresses.size
        for first, end in self._spans:
            addresses = addresses[(addresses < first) | (addresses + width > end)]
        if addresses.size:
            self.fault = KernelError(
                f"{self._function.__name__}: a {verb} of program {interpreter_builder.grid_idx} "
                f"has {addresses.size:,} addresses outside the kernel's tensors: check its mask "
                "and its offsets"
            )
            raise self.fault
