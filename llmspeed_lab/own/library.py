"""A reader's source with a list of launchers after it, built for whichever device is called on."""

import ctypes
import itertools
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from llmspeed_lab.emulator.tracing import current_observation
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.kernel import Kernel, kernel_for
from llmspeed_lab.jit.libraries import load
from llmspeed_lab.jit.recipes import Dependencies
from llmspeed_lab.jit.structs import INT64, POINTER, FieldType, Struct
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.jit.variant import Origin
from llmspeed_lab.own import graph_op, torch_sources
from llmspeed_lab.own.arguments import CType
from llmspeed_lab.own.contents import DEFINES, Contents
from llmspeed_lab.own.files import LAUNCHERS_HEADER, save_wrapper
from llmspeed_lab.own.vendor_libraries import vendor_libraries

# As many slots as the launcher has parameters, which are packed apart and appended.
_SLOTS = FieldType("0q", "an array of 8-byte slots", "sizeof(std::remove_extent_t<{0}>) == 8")
CALL = Struct("lab::Call", launcher=INT64, result=POINTER, arguments=_SLOTS)
_CPU = torch.device("cpu")


class Library:
    """A launcher is a C++ expression for a host function, and is called by its number."""

    def __init__(
        self, contents: Contents, launchers: Sequence[str], *, checked: bool, target: Target
    ) -> None:
        """Builds for `target` at once, and for another device when its tensors come."""
        self.contents, self.checked, self.target = contents, checked, target
        self.state, self.has_run = graph_op.new_state(), False
        self._build(list(launchers))

    def add(self, launcher: str) -> int:
        """Builds again, and so forgets what its variables hold. Returns the launcher's number."""
        self._build([*self._launchers, launcher])
        return len(self._launchers) - 1

    def types(self, launcher: int) -> list[CType]:
        """The result's, and then the parameters'."""
        self.loaded.lab_types.restype = ctypes.POINTER(ctypes.c_char_p * 2)
        table = self.loaded.lab_types(launcher)
        rows = itertools.takewhile(lambda row: row[0], (table[i] for i in itertools.count()))
        return [CType(kind.decode(), dtype.decode()) for kind, dtype in rows]

    def kernel_for(self, target: Target) -> Kernel:
        if target not in self._kernels:
            self._kernels[target] = self._kernel_of(self.wrapper, target)
        return self._kernels[target]

    def kernel_on(self, tensors: Mapping[str, torch.Tensor]) -> Kernel:
        """For the device of these arguments, which must all be on one."""
        untraced = current_observation.get() is None
        devices = {name: tensor.device for name, tensor in tensors.items()}
        first, device = next(iter(devices.items()), ("", self.target.device if untraced else _CPU))
        for name, other in devices.items():
            if other != device:
                raise InputError(f"{name} is on {other}, but must be on {device}, like {first}")
        return self.kernel_for(self.target if device == self.target.device else target_for(device))

    def launch(self, kernel: Kernel, params: bytes, tensors: Mapping[str, torch.Tensor]) -> None:
        self.has_run = True
        prints = self.contents.prints and not kernel.target.emulated
        with _gpu_printing(kernel.target.device) if prints else nullcontext():
            kernel.launch(params, tensors.values())

    def _build(self, launchers: list[str]) -> None:
        contents = self.contents
        before, after = f'#include "{LAUNCHERS_HEADER}"\n', ""
        if torch_sources.uses_torch(contents):
            before, after = torch_sources.around(contents)
        after += f"LAB_LAUNCHERS({', '.join(launchers)})\n"
        wrapper = save_wrapper(before + contents.options.directives, contents.source, after)
        kernel = self._kernel_of(wrapper, self.target)
        self.loaded = load(kernel.build())
        self.wrapper, self._launchers = wrapper, launchers
        self._kernels = {self.target: kernel}

    def _kernel_of(self, wrapper: Path, target: Target) -> Kernel:
        needs = dependencies(self.contents, target, in_python=True)
        origin = Origin(readers=True, checked=self.checked, free_standing=True, needs=needs)
        return kernel_for("your kernel", wrapper, DEFINES, target, origin, CALL)


def dependencies(contents: Contents, target: Target, *, in_python: bool) -> Dependencies:
    needs = Dependencies()
    if not target.emulated:
        needs = vendor_libraries(contents.library_headers, target)
    if torch_sources.uses_torch(contents):
        needs = torch_sources.with_torch(needs, contents, target, in_python=in_python)
    return replace(needs, include=contents.options.include)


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
