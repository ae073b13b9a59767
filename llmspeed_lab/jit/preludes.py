"""Headers that many builds include are read once, into a prelude.

It has their macros, for the preprocessor, and their declarations, precompiled. Between those two
steps the front end can edit a source's text.
"""

import functools
import json
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmspeed_lab.emulator.frontend.rewrite import read_pass
from llmspeed_lab.emulator.frontend.unit import sections_of, unescape
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit import cache
from llmspeed_lab.jit.diagnostics import ToolFailed, first_error
from llmspeed_lab.jit.recipes import Prelude, Recipe
from llmspeed_lab.jit.sources import Stamp, read_source, stamp_of, write_sources
from llmspeed_lab.jit.toolchain import HostCompiler, output_of

_MACROS, _DECLARATIONS, _READ_ONCE = "macros.h", "prelude.h", "once.json"
_PRECOMPILED = {"g++": "prelude.h.gch", "clang++": "prelude.pch"}

# A precompiled header is too large to take its checksum for every build.
_verified: dict[Path, list[Stamp]] = {}


class Precompiled:
    """A prelude in the cache, and the commands that use it. They run where its `files` are."""

    def __init__(self, prelude: Prelude) -> None:
        self._prelude, self._entry = prelude, _built(prelude)

    @property
    def read_once(self) -> tuple[str, ...]:
        """Its headers that the preprocessor cannot know it has seen, and so reads again."""
        return tuple(json.loads((self._entry / _READ_ONCE).read_text()))

    def preprocessor(self, recipe: Recipe, macros: Mapping[str, int]) -> list[str | Path]:
        defines = [flag for flag in recipe.flags if flag.startswith("-D")]
        return [
            *_preprocessor(recipe.compiler, [*defines, *self._prelude.flags]),
            *(f"-D{name}={value}" for name, value in macros.items()),
            *("-include", self._entry / _MACROS, "-x", "c++", next(iter(recipe.files))),
        ]

    def compiler(self, recipe: Recipe) -> list[str | Path]:
        compiler = recipe.compiler
        if compiler.kind == "g++":
            included = "-include", self._entry / _DECLARATIONS
        else:
            included = "-include-pch", self._entry / _PRECOMPILED["clang++"]
        return [*_compiler(compiler, self._prelude.flags), *included, "-pipe", "-c"]


class Tools:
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
            _precompile(prelude, Tools(folder))
        except ToolFailed as failure:
            fault = first_error(str(failure), prelude.flags)
            raise SetupError(f"cannot build {', '.join(prelude.headers)}: {fault}") from None
        return [folder / name for name in names]

    if _verified.get(entry) != [stamp_of(entry / name) for name in names]:
        cache.fill(entry, make, "")
        _verified[entry] = [stamp_of(entry / name) for name in names]
    return entry


def _precompile(prelude: Prelude, tools: Tools) -> None:
    compiler, folder = prelude.compiler, tools.folder
    source = "".join(f"#include <{header}>\n" for header in prelude.headers)
    write_sources({**prelude.files, "headers.cpp": source}, folder)
    preprocess = [*_preprocessor(compiler, prelude.flags), "headers.cpp"]
    tools.run([*preprocess, "-dM", "-o", _MACROS])
    tools.run([*preprocess, "-o", _DECLARATIONS])

    # A header with an include guard is known by its macro, but one with `#pragma once` is not.
    text = read_pass(folder / _DECLARATIONS)
    files = {section.file for section in sections_of(text) if section.is_library}
    paths = {file: folder / unescape(file) for file in sorted(files)}
    once = [
        f for f, path in paths.items() if path.is_file() and "#pragma once" in read_source(path)
    ]
    (folder / _READ_ONCE).write_text(json.dumps(once))

    declarations = _with_lazy_special_functions(text).encode(errors="surrogateescape")
    (folder / _DECLARATIONS).write_bytes(declarations)
    # clang would look for a file in this folder ever after, and g++ refuses standard input.
    source = _DECLARATIONS if compiler.kind == "g++" else "-"
    precompile = ["-x", "c++-header", source, "-o", _PRECOMPILED[compiler.kind]]
    tools.run([*_compiler(compiler, prelude.flags), *precompile], given=declarations)


def _with_lazy_special_functions(text: str) -> str:
    """libstdc++'s `cyl_bessel_jf` and its kin become templates, which cost nothing until called.

    As plain functions, they have every build instantiate the mathematics behind them.
    """
    pieces = []
    for section in sections_of(text):
        piece = text[section.start : section.end]
        if section.file.endswith("bits/specfun.h"):
            piece = re.sub(r"\binline (float|long double)\b", r"template <int = 0> \g<0>", piece)
        pieces.append(piece)
    return "".join(pieces)


@functools.cache
def _release(compiler: HostCompiler) -> str:
    return output_of(compiler.path, "--version")
