"""Builds an answer, under limits and with its text checked between the steps.

The JIT cannot: it loads what it builds, and so would run the answer here.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from llmspeed_lab.emulator.frontend import program, rewrite
from llmspeed_lab.emulator.frontend.tokens import words_in
from llmspeed_lab.emulator.symbols import DEBUG_SUFFIX
from llmspeed_lab.errors import SetupError
from llmspeed_lab.exercises.rules import (
    LAUNCHERS_HEADER,
    STANDARD_HEADERS,
    check_rewritten,
    with_vetted_includes,
)
from llmspeed_lab.exercises.verdict import NotYet
from llmspeed_lab.exercises.workspace import BARE_PYTHON, Workspace
from llmspeed_lab.jit.cache import keep_source
from llmspeed_lab.jit.diagnostics import ToolFailed, first_error
from llmspeed_lab.jit.host_build import HostBuild
from llmspeed_lab.jit.recipes import EmulatorRecipe, emulator_recipe
from llmspeed_lab.jit.sources import take_snapshot
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.files import FILE_NAME, save_source, tidy

_START = "namespace the_answer_starts_here {}"
_MOST_EXPANDED_BYTES = 2**24


def build_answer(answer: str, launcher: str, runtime: Path, space: Workspace) -> Path:
    """The library, in which `launcher` is number 0. It has not been loaded."""
    recipe = _recipe(with_vetted_includes(tidy(answer)), launcher, runtime)
    if launcher not in words_in(answer):
        raise NotYet(f'the answer needs the starter\'s extern "C" function {launcher}')
    try:
        return _build(recipe, space)
    except ToolFailed as failure:
        _check_the_tools(runtime, space)
        output = "\n".join(line[:1000] for line in str(failure).split("\n"))
        # The complaint quotes the line of any source that the output names.
        output = re.sub(rf"(?<!{Path(FILE_NAME).stem})\.cu\b", "", output)
        fault = first_error(output, recipe.flags, emulated=True)
        raise NotYet(f"cannot build your kernel: {fault}") from None


def _check_the_tools(runtime: Path, space: Workspace) -> None:
    """A failed build is the answer's fault only if this machine can build an empty one."""
    recipe = _recipe("void nothing() {}", "nothing", runtime)
    try:
        _build(recipe, space)
    except ToolFailed as failure:
        fault = first_error(str(failure), recipe.flags)
        raise SetupError(f"{recipe.compiler} cannot build even an empty answer: {fault}") from None


def _recipe(answer: str, launcher: str, runtime: Path) -> EmulatorRecipe:
    source = save_source(answer)
    # The system's headers hold what the rules forbid, so they go before the part that is checked.
    included = STANDARD_HEADERS & take_snapshot(source).library_headers
    lines = [
        *(f"#include <{name}>" for name in sorted(included)),
        f'#include "{LAUNCHERS_HEADER}"',
        _START,
        "#pragma GCC poison __has_include __has_include_next __has_embed",
        f'#include "{FILE_NAME}"',
        f"LAB_LAUNCHERS({launcher})\n",
    ]
    wrapper = keep_source(source.with_name(f"graded_{launcher}.cuh"), "\n".join(lines))
    return emulator_recipe(
        "your kernel",
        take_snapshot(wrapper),
        {"ELEMENT": "fp16"},  # for the lab's headers
        STANDARD_EMULATOR,
        runtime,
        traced=True,
        guarded=True,
    )


def _build(recipe: EmulatorRecipe, space: Workspace) -> Path:
    def run(command: Sequence[str | Path]) -> None:
        status, output = space.run(*command)
        if status:
            raise ToolFailed(output.strip() or f"{command[0]} ended with status {status}")

    def check_size(name: str) -> None:
        if (path := space.folder / name).exists() and path.stat().st_size > _MOST_EXPANDED_BYTES:
            raise NotYet(f"its macros expand to over {_MOST_EXPANDED_BYTES >> 20} MiB")

    steps = HostBuild(recipe, space.folder, run)
    steps.preprocess()
    check_size(rewrite.DEVICE_PASS)
    check_size(rewrite.HOST_PASS)
    run([*BARE_PYTHON, program.__file__])
    check_size(rewrite.REWRITTEN)
    text = rewrite.read_pass(space.folder / rewrite.REWRITTEN)
    check_rewritten(text[text.index(_START) :])
    steps.compile()
    library = steps.link()
    if recipe.compiler.for_mac:  # see jit/linking.py
        run(["dsymutil", "--flat", library, "-o", library.with_suffix(DEBUG_SUFFIX)])
    return library
