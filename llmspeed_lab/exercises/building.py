"""Builds an answer. The JIT cannot: it loads what it builds, and so would run the answer here."""

import re
from pathlib import Path

from llmspeed_lab.emulator.rewrite import code_only
from llmspeed_lab.emulator.symbols import DEBUG_SUFFIX
from llmspeed_lab.errors import InputError, SetupError
from llmspeed_lab.exercises.rules import (
    LAUNCHERS_HEADER,
    STANDARD_HEADERS,
    check_expanded,
    with_vetted_includes,
)
from llmspeed_lab.exercises.verdict import NotYet
from llmspeed_lab.exercises.workspace import Workspace
from llmspeed_lab.jit.diagnostics import first_error
from llmspeed_lab.jit.recipes import Recipe, emulator_recipe
from llmspeed_lab.jit.sources import take_snapshot, write_sources
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.files import FILE_NAME, save_source, tidy

_START = "namespace the_answer_starts_here {}"


class _ToolFailed(Exception):
    """With the tool's output."""


def build_answer(answer: str, launcher: str, runtime: Path, space: Workspace) -> Path:
    """The library, in which `launcher` is number 0. It has not been loaded."""
    try:
        source = save_source(with_vetted_includes(tidy(answer)))
    except InputError as error:
        raise NotYet(str(error)) from None
    if not re.search(rf"\b{launcher}\s*\(", code_only(answer)):
        raise NotYet(f'the answer needs the starter\'s extern "C" function {launcher}')

    recipe = _recipe(take_snapshot(source).text, launcher, runtime)
    try:
        return _build(recipe, space)
    except _ToolFailed as failure:
        _check_the_tools(runtime, space)
        # The complaint quotes the line of any source that the output names.
        output = re.sub(rf"(?<!{Path(FILE_NAME).stem})\.cu\b", "", str(failure))
        fault = first_error(output, recipe.flags, emulated=True)
        raise NotYet(f"cannot build your kernel: {fault}") from None


def _check_the_tools(runtime: Path, space: Workspace) -> None:
    """A failed build is the answer's fault only if this machine can build an empty one."""
    recipe = _recipe("void nothing() {}", "nothing", runtime)
    try:
        _build(recipe, space)
    except _ToolFailed as failure:
        fault = first_error(str(failure), recipe.flags)
        raise SetupError(f"{recipe.compiler} cannot build even an empty answer: {fault}") from None


def _recipe(text: str, launcher: str, runtime: Path) -> Recipe:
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
    source, defines = "\n".join(lines), {"ELEMENT": "fp16"}
    return emulator_recipe(
        "your kernel", source, defines, STANDARD_EMULATOR, runtime, traced=True, guarded=True
    )


def _build(recipe: Recipe, space: Workspace) -> Path:
    def run(*command: str | Path) -> None:
        status, output = space.run(*command)
        if status:
            raise _ToolFailed(output.strip() or f"{command[0]} ended with status {status}")

    write_sources(recipe.files, space.folder)
    compiler, (runtime,) = recipe.compiler.path, recipe.libraries
    arguments = (*recipe.flags, "-fPIC", "-pipe", next(iter(recipe.files)))

    run(compiler, *arguments, "-E", "-P", "-o", "expanded.txt")
    expanded = (space.folder / "expanded.txt").read_text(encoding="utf-8", errors="replace")
    check_expanded(expanded[expanded.index(_START) :])
    run(compiler, *arguments, "-c", "-o", "answer.o")

    library = space.folder / "answer.so"
    link = (compiler, "-shared", "answer.o", runtime, "-o", library)
    if recipe.compiler.for_mac:  # see jit/builder.py
        run(*link, "-Xlinker", "-rpath", "-Xlinker", runtime.parents[1])
        run("dsymutil", "--flat", library, "-o", library.with_suffix(DEBUG_SUFFIX))
    else:  # a function that is missing is the linker's complaint, and not the loader's
        run(*link, "-Wl,-z,defs")
    return library
