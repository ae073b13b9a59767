"""The build cache: one folder per recipe, whose library appears only once it has been loaded."""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from llmspeed_lab.errors import BuildError
from llmspeed_lab.jit.recipes import Recipe
from llmspeed_lab.progress import progress

_ENTRY_NAME = re.compile(r"\w+-[0-9a-f]{16}")
# ninja and nvcc give a meaning to characters such as $ and : in the path of a source.
_HARMLESS_PATH = re.compile(r"[\w ./@+-]+")
_LOCK_NAME = "entry.lock"
LOG_NAME = "build.log"


def cache_directory() -> Path:
    if setting := os.environ.get("LLMSPEED_LAB_CACHE"):
        return Path(setting).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmspeed_lab"


def library_for(recipe: Recipe) -> Path:
    """The recipe's library, built first if need be. Safe from several processes at once."""
    entry = cache_directory() / f"{re.sub(r'[^A-Za-z0-9]', '_', recipe.name)}-{recipe.digest}"
    library = entry / "library.so"
    if not os.path.exists(library):  # Path's own would raise in an unreadable folder
        with writing_to(entry, f"Building {recipe.purpose} ..."):
            if not library.exists():
                _build(recipe, library)
    return library


@contextmanager
def writing_to(entry: Path, message: str) -> Iterator[None]:
    """Makes an entry's folder and holds its lock, which is released if its holder dies."""
    try:
        entry.mkdir(parents=True, exist_ok=True)
        with progress(message), FileLock(entry / _LOCK_NAME):
            yield
    except OSError as error:
        raise BuildError(
            f"cannot build in {cache_directory()} ({error.strerror or error}): "
            "name a writable folder in LLMSPEED_LAB_CACHE"
        ) from error


def clear_cache() -> int:
    """Remove every build, and nothing else that is in the folder. Returns how many there were."""
    entries = [path for path in cache_directory().glob("*") if _ENTRY_NAME.fullmatch(path.name)]
    try:
        for entry in entries:
            with FileLock(entry / _LOCK_NAME):  # lets a build that is under way finish
                shutil.rmtree(entry)
    except OSError as error:
        raise BuildError(f"cannot clear {cache_directory()}: {error.strerror or error}") from error
    return len(entries)


def _build(recipe: Recipe, library: Path) -> None:
    """Every attempt has a new folder, so it meets nothing of a killed or failed one."""
    logging.getLogger("torch.utils.cpp_extension").addFilter(_is_worth_showing)
    # Importing torch's builder takes time, and a cached library does not need it.
    from llmspeed_lab.jit.builder import build_and_load

    entry = library.parent
    for leftover in entry.glob("attempt-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    parent = entry if _HARMLESS_PATH.fullmatch(str(entry)) else None
    with tempfile.TemporaryDirectory("", "attempt-", parent, ignore_cleanup_errors=True) as attempt:
        built = build_and_load(recipe, Path(attempt), log=entry / LOG_NAME)
        arrived = shutil.move(built, entry / "library.new")
        os.replace(arrived, library)


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """With no GPU, a CUDA build of torch warns of a toolkit that the emulator does not use."""
    return not record.getMessage().startswith("No CUDA runtime is found")
