"""Builds an answer. The JIT cannot: it loads what it builds, and so would run the answer here."""

import re
from pathlib import Path

from llmspeed_lab.emulator import rewrite
from llmspeed_lab.emulator.symbols import DEBUG_SUFFIX
from llmspeed_lab.errors import SetupError
from llmspeed_lab.exercises.rules import (
    LAUNCHERS_HEADER,
    STANDARD_HEADERS,
    check_expanded,
    with_vetted_includes,
)
from llmspeed_lab.exercises.verdict import NotYet
from llmspeed_lab.exercises.workspace import BARE_PYTHON, Workspace
from llmspeed_lab.jit.diagnostics import first_error
from llmspeed_lab.jit.recipes import Recipe, emulator_recipe
from llmspeed_lab.jit.sources import take_snapshot, write_sources
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.files import FILE_NAME, save_source, tidy

_START = "namespace the_answer_starts_here {}"
_MOST_EXPANDED_BYTES = 2**24


class _ToolFailed(Exception):
    """With the tool's output."""


def build_answer(answer: str, launcher: str, runtime: Path, space: Workspace) -> Path:
    """The library, in which `launcher` is number 0. It has not been loaded."""
    source = save_source(with_vetted_includes(tidy(answer)))
    if not re.search(rf"\b{launcher}\s*\(", rewrite.code_only(answer)):
        raise NotYet(f'the answer needs the starter\'s extern "C" function {launcher}')

    defines = {"ELEMENT": "fp16"}  # for the lab's headers
    recipe = emulator_recipe(
        "your kernel", "", defines, STANDARD_EMULATOR, runtime, traced=True, guarded=True
    )
    try:
        return _build(_wrapped(take_snapshot(source).text, launcher), recipe, space)
    except _ToolFailed as failure:
        _check_the_tools(recipe, space)
        output = "\n".join(line[:1000] for line in str(failure).split("\n"))
        # The complaint quotes the line of any source that the output names.
        output = re.sub(rf"(?<!{Path(FILE_NAME).stem})\.cu\b", "", output)
        fault = first_error(output, recipe.flags, emulated=True)
        raise NotYet(f"cannot build your kernel: {fault}") from None


def _check_the_tools(recipe: Recipe, space: Workspace) -> None:
    """A failed build is the answer's fault only if this machine can build an empty one."""
    try:
        _build(_wrapped("void nothing() {}", "nothing"), recipe, space)
    except _ToolFailed as failure:
        fault = first_error(str(failure), recipe.flags)
        raise SetupError(f"{recipe.compiler} cannot build even an empty answer: {fault}") from None


def _wrapped(text: str, launcher: str) -> str:
    # The system's headers hold what the rules forbid, so they go before the part that is checked.
    included = STANDARD_HEADERS.intersection(re.findall(r"#include <([\w.]+)>", text))
    lines = [
        *(f"#include <{name}>" for name in sorted(included)),
        take_snapshot(LAUNCHERS_HEADER).text,
        _START,
        # With these, the text that is compiled could differ from the text that was checked.
        "#pragma GCC poison __has_include __has_include_next __has_embed",
        text,
        f"LAB_LAUNCHERS({launcher})\n",
    ]
    return "\n".join(lines)


def _build(cuda: str, recipe: Recipe, space: Workspace) -> Path:
    """`cuda` takes the place of the recipe's own source."""

    def run(*command: str | Path) -> None:
        status, output = space.run(*command)
        if status:
            raise _ToolFailed(output.strip() or f"{command[0]} ended with status {status}")

    write_sources({**recipe.files, "answer.cu": cuda}, space.folder)
    run(*BARE_PYTHON, rewrite.__file__, "answer.cu", "answer.cpp")
    compiler, (runtime,) = recipe.compiler.path, recipe.libraries
    arguments = (*recipe.flags, "-fPIC", "-pipe", "answer.cpp")

    expanded = space.folder / "expanded.txt"
    run(compiler, *arguments, "-E", "-P", "-o", expanded)
    if expanded.stat().st_size > _MOST_EXPANDED_BYTES:
        raise NotYet(f"its macros expand to over {_MOST_EXPANDED_BYTES >> 20} MiB")
    text = expanded.read_text(encoding="utf-8", errors="replace")
    check_expanded(text[text.index(_START) :])
    run(compiler, *arguments, "-c", "-o", "answer.o")

    library = space.folder / "answer.so"
    link = (compiler, "-shared", "answer.o", runtime, "-o", library)
    if recipe.compiler.for_mac:  # see jit/builder.py
        run(*link, "-Xlinker", "-rpath", "-Xlinker", runtime.parents[1])
        run("dsymutil", "--flat", library, "-o", library.with_suffix(DEBUG_SUFFIX))
    else:  # a function that is missing is the linker's complaint, and not the loader's
        run(*link, "-Wl,-z,defs")
    return library
