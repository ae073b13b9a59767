"""Gives a reader's text a file, which builds, errors and traces can then refer to."""

import re
from pathlib import Path

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.cache import entry_for, keep_source
from llmspeed_lab.jit.sources import with_full_paths

FILE_NAME = "your_kernel.cu"
LAUNCHERS_HEADER = CUDA_DIRECTORY / "common" / "launchers.cuh"
WRAPPER_NAME = "wrapper.cuh"
MAX_SOURCE_CHARACTERS = 200_000


def save_source(text: str, *folders: Path) -> Path:
    """A header in quotes is looked for in `folders`, among the lab's, and in the working folder."""
    if len(text) > MAX_SOURCE_CHARACTERS:
        raise InputError(
            f"source has {len(text):,} characters, but the limit is {MAX_SOURCE_CHARACTERS:,}"
        )
    text = with_full_paths(tidy(text), [*folders, CUDA_DIRECTORY, Path.cwd()])
    return keep_source(entry_for("source", text) / FILE_NAME, text)


def save_wrapper(before: str, source: Path, after: str) -> Path:
    """A file that includes the source between the two texts."""
    text = f'{before}#include "{source}"\n{after}'
    return keep_source(entry_for("wrapper", text) / WRAPPER_NAME, text)


def tidy(text: str) -> str:
    """Undoes what Windows and web pages add to pasted code."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\u00a0", " ")
