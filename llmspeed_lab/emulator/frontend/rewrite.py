"""Turns the preprocessor's output into C++, keeping every line's number.

It reads and writes files in a build's folder, so that it can also run as a program.
"""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from llmspeed_lab.emulator.frontend import qualifiers
from llmspeed_lab.emulator.frontend.assembly import rewrite_assembly
from llmspeed_lab.emulator.frontend.inlining import inline_device_functions
from llmspeed_lab.emulator.frontend.launches import rewrite_launches
from llmspeed_lab.emulator.frontend.passes import merge_passes
from llmspeed_lab.emulator.frontend.shared import rewrite_shared_variables
from llmspeed_lab.emulator.frontend.spaces import check_spaces, guard_device_functions
from llmspeed_lab.emulator.frontend.unit import Unit, without_precompiled
from llmspeed_lab.emulator.frontend.unwritten import watch_locals

DEVICE_PASS, HOST_PASS, REWRITTEN = "device.ii", "host.ii", "kernel.cpp"
_OPTIONS = "rewrite.json"


@dataclass(frozen=True)
class Options:
    arch: int
    checks_spaces: bool = False  # refuse what nvcc would, of which the lab's own kernels have none
    is_watched: bool = False  # add the checks that need the tracer
    for_clang: bool = False
    precompiled: tuple[str, ...] = ()  # headers that the preprocessor has read a second time

    def save(self, folder: Path) -> None:
        (folder / _OPTIONS).write_text(json.dumps(asdict(self)))


def rewrite_files(folder: Path) -> None:
    """The host's pass is there only if it may differ from the device's. Raises `Refusal`."""
    saved = json.loads((folder / _OPTIONS).read_text())
    options = Options(**saved | {"precompiled": tuple(saved["precompiled"])})
    passes = [
        read_pass(path) for name in (DEVICE_PASS, HOST_PASS) if (path := folder / name).exists()
    ]
    cpp = to_cpp(merge_passes(*passes) if len(passes) > 1 else passes[0], options)
    (folder / REWRITTEN).write_text(cpp, "utf-8", "surrogateescape")


def read_pass(path: Path) -> str:
    return path.read_text("utf-8", "surrogateescape")


@contextmanager
def _no_collection() -> Iterator[None]:
    """So many new tokens would have the garbage collector go through all of torch's objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_no_collection()
def to_cpp(preprocessed: str, options: Options) -> str:
    unit = Unit(without_precompiled(preprocessed, options.precompiled))
    qualifiers.remove_qualifiers(unit, range(unit.code.length))
    qualifiers.drop_repeated_declarations(unit)
    qualifiers.allow_constant_members(unit)
    qualifiers.introduce_kernels(unit)
    if options.is_watched:
        watch_locals(unit, for_clang=options.for_clang)
    rewrite_shared_variables(unit)
    rewrite_assembly(unit, options.arch)
    rewrite_launches(unit)
    inline_device_functions(unit, thoroughly=options.is_watched and not options.for_clang)
    if options.is_watched:
        guard_device_functions(unit)
    if options.checks_spaces:
        check_spaces(unit)
    return unit.edited_text()
