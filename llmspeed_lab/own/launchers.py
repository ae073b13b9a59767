"""A reader's `extern "C"` functions and bare kernels, called with tensors and numbers."""

import ctypes
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch

from llmspeed_lab.emulator.frontend.outline import Function
from llmspeed_lab.errors import InputError, KernelError
from llmspeed_lab.jit.occupancy import MAX_THREADS
from llmspeed_lab.own import graph_op
from llmspeed_lab.own.arguments import pack_argument, unpack_number
from llmspeed_lab.own.contents import parameter_names
from llmspeed_lab.own.files import WRAPPER_NAME
from llmspeed_lab.own.library import CALL, Library

_MOST_BLOCKS, _MOST_THREADS = (2**31 - 1, 65_535, 65_535), (MAX_THREADS, MAX_THREADS, 64)
# The parameters that lab::Bare<kernel>::start has before the kernel's own.
_GEOMETRY = ("grid.x", "grid.y", "grid.z", "block.x", "block.y", "block.z", "shared bytes")


class Launcher:
    """Runs on the device of its tensors. A `cudaStream_t` parameter gets the current stream."""

    def __init__(
        self,
        library: Library,
        number: int,
        name: str,
        declared: Function | None,
        leading: Sequence[str] = (),
    ) -> None:
        self._library, self._number, self.__name__ = library, number, name
        self._result, *types = library.types(number)
        names = [*leading, *parameter_names(declared, len(types) - len(leading))]
        self._parameters = list(zip(names, types, strict=True))
        self.passed = {name: ctype for name, ctype in self._parameters if ctype.kind != "stream"}
        self._key = f"{library.wrapper}:{number}:{library.contents.options}:{library.checked}"
        self._key += f":{library.target}"
        graph_op.register(self._key, self)

    def __repr__(self) -> str:
        return f"{self.__name__}({', '.join(f'{n}: {ctype}' for n, ctype in self.passed.items())})"

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self.passed):
            raise InputError(f"{self!r} takes {len(self.passed)} arguments, but got {len(args)}")
        values = dict(zip(self.passed, args, strict=True))
        if torch.compiler.is_compiling():
            arguments = [(name, ctype, values[name]) for name, ctype in self.passed.items()]
            return graph_op.record_launch(self._key, self._library.state, arguments, self._result)
        slots = [
            pack_argument(name, ctype, values[name]) if name in values else bytes(8)
            for name, ctype in self._parameters
        ]
        tensors = {name: value for name, value in values.items() if torch.is_tensor(value)}
        kernel = self._library.kernel_on(tensors)
        for name, tensor in tensors.items():
            if self.passed[name].kind == "output":
                torch.autograd.graph.increment_version(tensor)

        result = ctypes.create_string_buffer(8)
        params = CALL.pack(self._number, ctypes.addressof(result)) + b"".join(slots)
        self._library.launch(kernel, params, tensors)
        if self._result.kind not in ("number", "error"):
            return None
        value = unpack_number(self._result.dtype, result.raw)
        if self._result.kind == "error" and value:
            raise KernelError(kernel.explain_failure(int(value)))
        return value if self._result.kind == "number" else None


class BareKernel:
    """A `__global__` function: `kernel[grid, block](...)`, or `kernel[grid, block, shared](...)`.

    A grid or a block is an int or up to three, x first. `shared` is the dynamic shared bytes.
    """

    def __init__(self, library: Library, number: int, name: str, declared: Function | None) -> None:
        self.__name__ = name
        self._start = Launcher(library, number, name, declared, _GEOMETRY)
        self._passed = dict([*self._start.passed.items()][len(_GEOMETRY) :])

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {ctype}" for name, ctype in self._passed.items())
        return f"{self.__name__}[grid, block]({parameters})"

    def __call__(self, *_: Any) -> None:
        raise InputError(f"{self.__name__} is a kernel, and needs its launch's sizes: {self!r}")

    def __getitem__(self, launch: Any) -> Callable[..., None]:
        if not isinstance(launch, tuple) or len(launch) not in (2, 3):
            raise InputError(
                f"{self.__name__} takes [grid, block] or [grid, block, shared_bytes], "
                f"but got {launch!r}"
            )
        grid, block, shared = (*launch, 0)[:3]
        grid, block = _sides("grid", grid, _MOST_BLOCKS), _sides("block", block, _MOST_THREADS)
        if math.prod(block) > MAX_THREADS:
            raise InputError(f"a block of {block} has more than {MAX_THREADS} threads")
        if not isinstance(shared, numbers.Integral) or int(shared) < 0:
            raise InputError(f"shared_bytes is {shared!r}, but must be an int, and not negative")
        return functools.partial(self._launch, (*grid, *block, int(shared)))

    def _launch(self, geometry: tuple[int, ...], *args: Any) -> None:
        if len(args) != len(self._passed):
            raise InputError(f"{self!r} takes {len(self._passed)} arguments, but got {len(args)}")
        try:
            self._start(*geometry, *args)
        except KernelError as error:  # a launch that is refused has no line in the reader's source
            error.args = (str(error).partition(f", at {WRAPPER_NAME}")[0],)
            raise


def _sides(name: str, given: Any, limits: tuple[int, ...]) -> tuple[int, ...]:
    sides = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sides) <= 3 or not all(isinstance(side, numbers.Integral) for side in sides):
        raise InputError(f"{name} is {given!r}, but must be an int, or up to three of them")
    sides = (*sides, 1, 1)[:3]
    for axis, side, most in zip("xyz", sides, limits, strict=True):
        if not 1 <= side <= most:
            raise InputError(f"{name}.{axis} is {side:,}, but must be from 1 to {most:,}")
    return sides
