"""Gives a reader's text a file, which builds, errors and traces can then refer to."""

import os
import re
from pathlib import Path

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.cache import entry_for, keep_source

FILE_NAME = "your_kernel.cu"
MAX_SOURCE_CHARACTERS = 200_000


def save_source(text: str, headers: Path = CUDA_DIRECTORY) -> Path:
    """A header in quotes is looked for in `headers`, among the lab's, and in the working folder."""
    if len(text) > MAX_SOURCE_CHARACTERS:
        raise InputError(
            f"source has {len(text):,} characters, but the limit is {MAX_SOURCE_CHARACTERS:,}"
        )

    def with_full_path(include: re.Match[str]) -> str:
        candidates = (folder / include[2] for folder in (headers, CUDA_DIRECTORY, Path.cwd()))
        found = next((path for path in candidates if os.path.isfile(path)), None)
        return f'{include[1]}"{found}"' if found else include[0]

    text = re.sub(r'(?m)^([ \t]*#[ \t]*include[ \t]+)"([^"\n]+)"', with_full_path, tidy(text))
    return keep_source(entry_for("source", text) / FILE_NAME, text)


def tidy(text: str) -> str:
    """Undoes what Windows and web pages add to pasted code."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\u00a0", " ")
