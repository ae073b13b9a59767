"""A reader's source, whose `extern "C"` functions can be called with tensors and numbers."""

import ctypes
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.emulator.frontend.tokens import words_in
from llmspeed_lab.emulator.tracing import current_observation
from llmspeed_lab.errors import InputError, KernelError
from llmspeed_lab.jit.cache import keep_source
from llmspeed_lab.jit.declarations import outline_of
from llmspeed_lab.jit.kernel import Kernel, kernel_for
from llmspeed_lab.jit.libraries import load
from llmspeed_lab.jit.sources import take_snapshot
from llmspeed_lab.jit.structs import INT64, POINTER, FieldType, Struct
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.jit.variant import Origin
from llmspeed_lab.own import graph_op
from llmspeed_lab.own.arguments import CType, pack_argument
from llmspeed_lab.own.files import FILE_NAME, save_source

# As many slots as the launcher has parameters, which are packed apart and appended.
_SLOTS = FieldType("0q", "an array of 8-byte slots", "sizeof(std::remove_extent_t<{0}>) == 8")
_CALL = Struct("lab::Call", launcher=INT64, result=POINTER, arguments=_SLOTS)
_DEFINES = {"ELEMENT": "fp16"}  # for a source that includes the lab's headers


class Module:
    """The result of `compile_kernel`. Each `extern "C"` host function is an attribute."""

    def __init__(self, text: str, *, checked: bool, target: Target) -> None:
        """Builds for `target` at once, and for another device when its tensors come."""
        source = save_source(text)
        words = set(words_in(source.read_text(encoding="utf-8")))
        launchers = dict(_find_launchers(source, words))
        if not launchers:
            raise InputError(
                'source has no extern "C" host function for Python to call: add one that starts '
                'your kernel, such as extern "C" void run(float* x) { kernel<<<1, 32>>>(x); }'
            )
        wrapper = (
            f'#include "{CUDA_DIRECTORY}/common/launchers.cuh"\n#include "{FILE_NAME}"\n'
            f"LAB_LAUNCHERS({', '.join(launchers)})\n"
        )
        self.source = source
        self._wrapper = keep_source(source.with_name("launchers.cuh"), wrapper)
        self._origin = Origin(readers=True, checked=checked, free_standing=True)
        self._state = graph_op.new_state()
        self._prints, self._target = "printf" in words, target
        library = load(self._kernel(target.device).build())
        self._launchers = {
            name: Launcher(self, number, name, parameters, _read_types(library, number))
            for number, (name, parameters) in enumerate(launchers.items())
        }
        for name, launcher in self._launchers.items():
            vars(self).setdefault(name, launcher)

    def __getattr__(self, name: str) -> "Launcher":
        launchers = ", ".join(vars(self).get("_launchers", ()))
        raise AttributeError(f"no launcher {name!r}; the source has {launchers}")

    def __dir__(self) -> list[str]:
        return ["source", *self._launchers]

    def __repr__(self) -> str:
        gap = "\n  " if len(self._launchers) > 1 else " "
        return f"<CUDA module:{''.join(gap + repr(each) for each in self._launchers.values())}>"

    def _kernel(self, device: torch.device) -> Kernel:
        target = self._target if device == self._target.device else target_for(device)
        return kernel_for("your kernel", self._wrapper, _DEFINES, target, self._origin, _CALL)

    def _launch(self, params: bytes, tensors: dict[str, torch.Tensor]) -> Kernel:
        untraced = current_observation.get() is None
        devices = {name: tensor.device for name, tensor in tensors.items()}
        first, device = next(iter(devices.items()), ("", self._target.device if untraced else _CPU))
        for name, other in devices.items():
            if other != device:
                raise InputError(f"{name} is on {other}, but must be on {device}, like {first}")
        kernel = self._kernel(device)
        with _gpu_printing(device) if self._prints and device.type == "cuda" else nullcontext():
            kernel.launch(params, tensors.values())
        return kernel


class Launcher:
    """Runs on the device of its tensors. A `cudaStream_t` parameter gets the current stream."""

    def __init__(
        self, module: Module, number: int, name: str, parameters: list[str], types: list[CType]
    ) -> None:
        self._module, self._number, self.__name__ = module, number, name
        self._result, *parameter_types = types
        if len(parameters) != len(parameter_types):
            parameters = [f"argument {place + 1}" for place in range(len(parameter_types))]
        self._parameters = list(zip(parameters, parameter_types, strict=True))
        self._passed = {name: ctype for name, ctype in self._parameters if ctype.kind != "stream"}
        self._key = f"{module.source}:{name}:{module._origin}:{module._target}"
        graph_op.register(self._key, self)

    def __repr__(self) -> str:
        return f"{self.__name__}({', '.join(f'{n}: {ctype}' for n, ctype in self._passed.items())})"

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._passed):
            raise InputError(f"{self!r} takes {len(self._passed)} arguments, but got {len(args)}")
        values = dict(zip(self._passed, args, strict=True))
        if torch.compiler.is_compiling():
            arguments = [(name, ctype, values[name]) for name, ctype in self._passed.items()]
            return graph_op.record_launch(self._key, self._module._state, arguments, self._result)
        slots = [
            pack_argument(name, ctype, values[name]) if name in values else bytes(8)
            for name, ctype in self._parameters
        ]
        tensors = {name: value for name, value in values.items() if torch.is_tensor(value)}
        for name, tensor in tensors.items():
            if self._passed[name].kind == "output":
                torch.autograd.graph.increment_version(tensor)

        result = ctypes.c_double() if self._result.dtype.startswith("float") else ctypes.c_int64()
        params = _CALL.pack(self._number, ctypes.addressof(result)) + b"".join(slots)
        kernel = self._module._launch(params, tensors)
        if self._result.kind == "error" and result.value:
            raise KernelError(kernel.explain_failure(int(result.value)))
        if self._result.kind != "number":
            return None
        return bool(result.value) if self._result.dtype == "bool" else result.value


_CPU = torch.device("cpu")


def _find_launchers(source: Path, words: set[str]) -> Iterator[tuple[str, list[str]]]:
    """The name and the parameters' names of each host function with C linkage, among `words`."""
    for function in outline_of(take_snapshot(source), _DEFINES).functions:
        is_launcher = function.is_extern_c and function.body and not function.runs_on_device
        if is_launcher and function.name in words:
            yield function.name, [each.name for each in function.parameters if each.name]


def _read_types(library: ctypes.CDLL, launcher: int) -> list[CType]:
    library.lab_types.restype = ctypes.POINTER(ctypes.c_char_p * 2)
    table = library.lab_types(launcher)
    rows = itertools.takewhile(lambda row: row[0], (table[i] for i in itertools.count()))
    return [CType(kind.decode(), dtype.decode()) for kind, dtype in rows]


@contextmanager
def _gpu_printing(device: torch.device) -> Iterator[None]:
    """A GPU's printf reaches C's stdout at the next synchronisation. This brings it to Python's."""
    if torch.cuda.is_current_stream_capturing():
        yield
        return
    sys.stdout.flush()
    with tempfile.TemporaryFile() as captured:
        stdout = os.dup(1)
        os.dup2(captured.fileno(), 1)
        try:
            yield
            torch.cuda.synchronize(device)
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(stdout, 1)
            os.close(stdout)
            captured.seek(0)
            sys.stdout.write(captured.read().decode(errors="replace"))
