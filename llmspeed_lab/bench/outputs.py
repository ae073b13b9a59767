"""Where a measurement may be written: to a new file, or over an earlier one of its own kind."""

import os
from collections.abc import Callable
from pathlib import Path

from llmspeed_lab.errors import InputError


def check_output(path: Path, kind: str, is_of_kind: Callable[[Path], bool]) -> None:
    """Called before measuring too, so that minutes of it are not lost to a wrong path."""
    folder = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is missing or read-only")
    if not os.path.exists(path):
        return
    if not os.access(path, os.R_OK | os.W_OK):
        raise InputError(f"cannot write {path}: it is protected")
    if not path.is_file() or (path.stat().st_size and not is_of_kind(path)):
        raise InputError(f"{path} exists, and is not {kind}: name another file, or move it away")
