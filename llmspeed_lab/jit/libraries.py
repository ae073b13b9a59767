"""The library that a recipe gives: from the cache, or else built into it."""

import ctypes
import logging
from pathlib import Path

from llmspeed_lab.errors import BuildError, SetupError
from llmspeed_lab.jit import cache
from llmspeed_lab.jit.recipes import LIBRARY_NAME, Recipe, runtime_recipe


def library_for(recipe: Recipe) -> Path:
    """It enters the cache only once it has been loaded."""
    entry = recipe.entry

    def build(folder: Path) -> list[Path]:
        logging.getLogger("torch.utils.cpp_extension").addFilter(_is_worth_showing)
        # Importing torch's builder takes time, and a cached library does not need it.
        from llmspeed_lab.jit.builder import build_and_load

        return build_and_load(recipe, folder, log=entry / cache.LOG_NAME)

    cache.fill(entry, build, f"Building {recipe.purpose} ...")
    return entry / LIBRARY_NAME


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
