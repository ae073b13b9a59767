"""The library that a recipe gives: from the cache, or else built into it."""

import ctypes
import logging
import re
from pathlib import Path

from llmspeed_lab.errors import BuildError, SetupError
from llmspeed_lab.jit import cache, host_build, split_build
from llmspeed_lab.jit.diagnostics import ToolFailed, first_error
from llmspeed_lab.jit.recipes import (
    LIBRARY_NAME,
    EmulatorRecipe,
    Recipe,
    SplitRecipe,
    runtime_recipe,
)

_MACHINE_FAULT = re.compile(
    r"No space left on device|Disk quota exceeded|Cannot allocate memory|Killed signal terminated"
    r"|failed to map segment"  # a folder that is mounted noexec
)


def library_for(recipe: Recipe, *, try_loading: bool = True) -> Path:
    """It enters the cache only once it has been loaded, which for the emulator can be left out."""
    entry = recipe.entry
    log = entry / cache.LOG_NAME

    def build(folder: Path) -> list[Path]:
        try:
            return _build(recipe, folder, log, try_loading)
        except ToolFailed as failure:
            raise _explained(recipe, str(failure), log) from None

    cache.fill(entry, build, f"Building {recipe.purpose} ...")
    return entry / LIBRARY_NAME


def _build(recipe: Recipe, folder: Path, log: Path, try_loading: bool) -> list[Path]:
    if isinstance(recipe, SplitRecipe) and (built := split_build.build(recipe, folder, log)):
        return [built]
    if not isinstance(recipe, EmulatorRecipe):
        logging.getLogger("torch.utils.cpp_extension").addFilter(_is_worth_showing)
        # Importing torch's builder takes time, and a cached library does not need it.
        from llmspeed_lab.jit.builder import build_and_load

        return build_and_load(recipe, folder, log)
    library, *others = host_build.build(recipe, folder, log)
    try:
        if try_loading:
            ctypes.CDLL(str(library))
    except OSError as error:
        raise ToolFailed(error) from None
    return [library, *others]


def _explained(recipe: Recipe, output: str, log: Path) -> BuildError:
    log.write_text(output, errors="replace")
    fault = first_error(output, recipe.flags, emulated=recipe.toolkit is None, files=recipe.files)
    kind = SetupError if _MACHINE_FAULT.search(fault.partition("\n")[0]) else BuildError
    failure = kind(f"cannot build {recipe.purpose}: {fault}")
    failure.add_note(f"The whole log is in {log}")
    return failure


def load(library: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise SetupError(
            f"cannot load a built kernel ({error}): run `llmspeed-lab cache clear`"
        ) from None


def load_emulator() -> Path:
    """The emulator's runtime. Once it is loaded, a kernel finds it by whatever name it recorded."""
    try:
        runtime = library_for(runtime_recipe())
    except SetupError:
        raise
    except BuildError as error:  # of the lab's own source, so the compiler is at fault
        raise SetupError("\n".join([str(error), *getattr(error, "__notes__", ())])) from None
    load(runtime)
    return runtime


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """With no GPU, a CUDA build of torch warns of a toolkit that the emulator does not use."""
    return not record.getMessage().startswith("No CUDA runtime is found")
