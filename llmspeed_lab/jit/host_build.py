"""Builds CUDA for the emulator: the preprocessor, the front end, the host compiler and the linker.

The headers that every kernel includes are read once, into a prelude. It has their macros, for the
preprocessor, and their declarations, precompiled.
"""

import functools
import json
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from llmspeed_lab.emulator import COMPILER_MACROS
from llmspeed_lab.emulator.frontend import rewrite
from llmspeed_lab.emulator.frontend.unit import Refusal, sections_of, unescape
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit import cache
from llmspeed_lab.jit.diagnostics import ToolFailed, first_error
from llmspeed_lab.jit.linking import debug_information, link_flags
from llmspeed_lab.jit.recipes import LIBRARY_NAME, EmulatorRecipe, Prelude, emulator_headers
from llmspeed_lab.jit.sources import Stamp, read_source, stamp_of, write_sources
from llmspeed_lab.jit.toolchain import HostCompiler, output_of

Run = Callable[[Sequence[str | Path]], None]

_MACROS, _DECLARATIONS, _READ_ONCE = "macros.h", "prelude.h", "once.json"
_PRECOMPILED = {"g++": "prelude.h.gch", "clang++": "prelude.pch"}

# A precompiled header is too large to take its checksum for every build.
_verified: dict[Path, list[Stamp]] = {}


class HostBuild:
    """The steps of one build. `run` runs a command in `folder`, or raises `ToolFailed`."""

    def __init__(self, recipe: EmulatorRecipe, folder: Path, run: Run) -> None:
        self._recipe, self._folder, self._run = recipe, folder, run
        self._compiler, self._prelude = recipe.compiler, _built(recipe.prelude)

    def preprocess(self) -> None:
        """Leaves the files that the front end takes."""
        recipe = self._recipe
        write_sources({**emulator_headers(), **recipe.files}, self._folder)
        once = json.loads((self._prelude / _READ_ONCE).read_text())
        replace(recipe.options, precompiled=tuple(once)).save(self._folder)
        command = [
            *_preprocessor(self._compiler, recipe.flags),
            *(f"-D{name}={value}" for name, value in COMPILER_MACROS.items()),
            *("-include", self._prelude / _MACROS, "-x", "c++", next(iter(recipe.files))),
        ]
        arch = recipe.options.arch
        on_device = [f"-D__CUDA_ARCH__={arch}0", f"-D__CUDA_ARCH_FEAT_SM{arch}_ALL"]
        self._run([*command, *on_device, "-o", rewrite.DEVICE_PASS])
        (self._folder / rewrite.HOST_PASS).unlink(missing_ok=True)
        if any("__CUDA_ARCH_" in text for text in (*recipe.files.values(), *recipe.flags)):
            self._run([*command, "-o", rewrite.HOST_PASS])

    def compile(self) -> None:
        """What the front end has left."""
        if self._compiler.kind == "g++":
            prelude = "-include", self._prelude / _DECLARATIONS
        else:
            prelude = "-include-pch", self._prelude / _PRECOMPILED["clang++"]
        compiler = _compiler(self._compiler, self._recipe.prelude.flags)
        self._run([*compiler, *prelude, "-pipe", "-c", rewrite.REWRITTEN, "-o", "kernel.o"])

    def link(self) -> Path:
        flags = link_flags(self._recipe)
        self._run([self._compiler.path, "-shared", "kernel.o", *flags, "-o", LIBRARY_NAME])
        return self._folder / LIBRARY_NAME


def build(recipe: EmulatorRecipe, folder: Path, log: Path) -> list[Path]:
    """Build in the empty `folder`. Returns the library, and what belongs beside it."""
    tools = _Tools(folder)
    steps = HostBuild(recipe, folder, tools.run)
    steps.preprocess()
    try:
        rewrite.rewrite_files(folder)
    except Refusal as refusal:
        raise ToolFailed(refusal) from None
    steps.compile()
    library = steps.link()
    log.write_text("\n".join(tools.commands), errors="replace")
    return [library, *debug_information(library, recipe.compiler)]


class _Tools:
    def __init__(self, folder: Path) -> None:
        self.folder, self.commands = folder, list[str]()

    def run(self, command: Sequence[str | Path], given: bytes = b"") -> None:
        self.commands.append(" ".join(map(str, command)))
        finished = subprocess.run(
            command, cwd=self.folder, input=given, capture_output=True, check=False
        )
        if finished.returncode:
            said = finished.stderr.decode(errors="replace").strip()
            raise ToolFailed(said or f"{command[0]} ended with status {finished.returncode}")


def _preprocessor(compiler: HostCompiler, flags: Sequence[str]) -> list[str | Path]:
    # Or g++ marks what a library's macro expands to as the library's own text.
    in_place = ["-ftrack-macro-expansion=0"] * (compiler.kind == "g++")
    return [compiler.path, "-E", "-w", "-isystem", "include", *flags, *in_place]


def _compiler(compiler: HostCompiler, flags: Sequence[str]) -> list[str | Path]:
    """With no macros, since its text has been through the preprocessor already."""
    # A complaint is looked for in what it says, so that should quote no source.
    unquoted = "-fno-diagnostics-show-caret" if compiler.kind == "g++" else "-fno-caret-diagnostics"
    return [
        compiler.path,
        "-undef",
        unquoted,
        *(flag for flag in flags if not flag.startswith("-D")),
    ]


def _built(prelude: Prelude) -> Path:
    # Only the very compiler that made a precompiled header can read it.
    entry = cache.entry_for("prelude", f"{prelude!r} {_release(prelude.compiler)}")
    names = (_MACROS, _DECLARATIONS, _READ_ONCE, _PRECOMPILED[prelude.compiler.kind])

    def make(folder: Path) -> list[Path]:
        try:
            _precompile(prelude, _Tools(folder))
        except ToolFailed as failure:
            fault = first_error(str(failure), prelude.flags)
            raise SetupError(f"cannot build {', '.join(prelude.headers)}: {fault}") from None
        return [folder / name for name in names]

    if _verified.get(entry) != [stamp_of(entry / name) for name in names]:
        cache.fill(entry, make, "")
        _verified[entry] = [stamp_of(entry / name) for name in names]
    return entry


def _precompile(prelude: Prelude, tools: _Tools) -> None:
    compiler, folder = prelude.compiler, tools.folder
    source = "".join(f"#include <{header}>\n" for header in prelude.headers)
    write_sources({**emulator_headers(), "headers.cpp": source}, folder)
    preprocess = [*_preprocessor(compiler, prelude.flags), "headers.cpp"]
    tools.run([*preprocess, "-dM", "-o", _MACROS])
    tools.run([*preprocess, "-o", _DECLARATIONS])

    # A header with an include guard is known by its macro, but one with `#pragma once` is not.
    text = rewrite.read_pass(folder / _DECLARATIONS)
    files = {section.file for section in sections_of(text) if section.is_library}
    paths = {file: folder / unescape(file) for file in sorted(files)}
    once = [
        f for f, path in paths.items() if path.is_file() and "#pragma once" in read_source(path)
    ]
    (folder / _READ_ONCE).write_text(json.dumps(once))

    # clang would look for a file in this folder ever after, and g++ refuses standard input.
    source = _DECLARATIONS if compiler.kind == "g++" else "-"
    precompile = ["-x", "c++-header", source, "-o", _PRECOMPILED[compiler.kind]]
    declarations = (folder / _DECLARATIONS).read_bytes()
    tools.run([*_compiler(compiler, prelude.flags), *precompile], given=declarations)


@functools.cache
def _release(compiler: HostCompiler) -> str:
    return output_of(compiler.path, "--version")
