"""Runs a reader's whole program, the one with a `main()`, in a child process."""

import codecs
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch

from llmspeed_lab.emulator.runtime import Mode, counts_by_site, with_places
from llmspeed_lab.emulator.symbols import Symbols
from llmspeed_lab.emulator.tracing import Trace, trace_of
from llmspeed_lab.errors import InputError, KernelError
from llmspeed_lab.jit.executables import executable_for
from llmspeed_lab.jit.libraries import library_for, load_emulator
from llmspeed_lab.jit.recipes import Dependencies, emulator_recipe, gpu_recipe
from llmspeed_lab.jit.sources import Snapshot, take_snapshot
from llmspeed_lab.jit.target import Target, target_for, usable_target
from llmspeed_lab.own import torch_sources
from llmspeed_lab.own.contents import DEFINES, Contents
from llmspeed_lab.own.files import save_wrapper
from llmspeed_lab.own.library import dependencies

_NAME = "your program"
_PROCESS = Path(__file__).with_name("program_process.py")
_HEADER = Path(__file__).with_name("include") / "program.cuh"
_PATIENT_SECONDS = 20
_WHY_IT_IS_SLOW = (
    "[Still running. Sizes that suit a GPU can take the emulator hours: interrupt it and choose "
    "smaller ones, or try --unchecked.]"
)


class Outcome(NamedTuple):
    status: int  # negative where a signal has ended it
    trace: Trace | None = None

    def __str__(self) -> str:
        if self.status < 0:
            return f"the program was ended by a signal: {signal.strsignal(-self.status)}"
        return f"the program ended with status {self.status}"


def target_to_run(*, on_emulator: bool) -> Target:
    return target_for(torch.device("cpu")) if on_emulator else usable_target()


def run_program(
    contents: Contents,
    arguments: Sequence[str],
    target: Target,
    *,
    checked: bool = True,
    traced: bool = False,
    in_notebook: bool = False,
) -> Outcome:
    """It has this process's input and outputs. `in_notebook`, it prints to `sys.stdout` instead.

    What the emulator finds wrong is a `KernelError`. Only the emulator can trace.
    """
    if not contents.has_main:
        raise InputError(
            f"{contents.source.name} has no main(): call its kernels with lab.compile_kernel"
        )
    run = _run_forwarded if in_notebook else _run
    if not target.emulated:
        return Outcome(run([_build_for_gpu(contents, target), *arguments]))

    runtime = load_emulator()
    library = _build_for_emulator(contents, target, runtime, traced=checked or traced)
    mode = Mode.COUNTED if traced else Mode.CHECKED if checked else Mode.PLAIN
    with tempfile.NamedTemporaryFile() as report, _saying_why_it_is_slow():
        settings = (runtime, library, str(mode.value), str(target.max_shared_bytes), report.name)
        status = run([sys.executable, "-IS", _PROCESS, *settings, contents.source.stem, *arguments])
        error, ended, counts = report.read().decode(errors="replace").partition("\0")
    symbols = Symbols(lambda: library)
    if error:
        raise KernelError(with_places(error, symbols))
    return Outcome(
        status,
        trace_of([counts_by_site(counts.splitlines(), symbols)]) if traced and ended else None,
    )


def _wrapped(contents: Contents, target: Target) -> tuple[Snapshot, Dependencies]:
    before, after = f'#include "{_HEADER}"\n', "LAB_EXPORT_MAIN\n" if target.emulated else ""
    if torch_sources.uses_torch(contents):
        of_torch = torch_sources.around(contents)
        before, after = f"{before}{of_torch[0]}#undef exit\n", after + of_torch[1]
    wrapper = save_wrapper(before + contents.options.directives, contents.source, after)
    needs = dependencies(contents, target, in_python=False)
    return take_snapshot(wrapper, needs.include, needs.stand_ins), needs


def _build_for_gpu(contents: Contents, target: Target) -> Path:
    (source, needs), toolkit = _wrapped(contents, target), target.toolkit()
    wrap = torch_sources.uses_torch(contents)  # whose bindings bring launchers.cuh along
    return executable_for(
        gpu_recipe(_NAME, source, DEFINES, target, toolkit, needs, wrap_streams=wrap)
    )


def _build_for_emulator(contents: Contents, target: Target, runtime: Path, *, traced: bool) -> Path:
    source, needs = _wrapped(contents, target)
    recipe = emulator_recipe(
        _NAME, source, DEFINES, target, runtime, needs, traced=traced, guarded=True
    )
    return library_for(recipe, try_loading=False)


@contextmanager
def _saying_why_it_is_slow() -> Iterator[None]:
    timer = threading.Timer(_PATIENT_SECONDS, print, [_WHY_IT_IS_SLOW], {"file": sys.stderr})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _run(command: Sequence[str | Path]) -> int:
    sys.stdout.flush()
    return subprocess.run(command, check=False).returncode


def _run_forwarded(command: Sequence[str | Path]) -> int:
    """A notebook shows only what goes through `sys.stdout`, and has no input to give."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes) as child:  # type: ignore[call-overload]
        try:
            pieces = iter(lambda: os.read(child.stdout.fileno(), 1 << 16), b"")
            for text in codecs.iterdecode(pieces, "utf-8", "replace"):
                sys.stdout.write(text)
            return int(child.wait())
        finally:
            child.kill()  # on an interrupt
