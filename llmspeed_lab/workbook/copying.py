"""Writes the workbook into a reader's folder, and never over a file that is already there."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from llmspeed_lab.errors import InputError
from llmspeed_lab.workbook.address import Address
from llmspeed_lab.workbook.contents import contents, lesson_files
from llmspeed_lab.workbook.selection import select


@dataclass(frozen=True)
class Outcome:
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # already there, with other contents

    @property
    def remarks(self) -> list[str]:
        heading = "These differ from a new copy's, and were kept. Move one away to get it anew:"
        return [heading, *(f"  {name}" for name in self.kept)] if self.kept else []


def copy_workbook(
    folder: Path, address: Address | None, *, student: bool, lessons: str | None = None
) -> Outcome:
    """`lessons` is a text like "02-13,20-22". They may link to those that the folder has too."""
    known = list(lesson_files())
    chosen = known if lessons is None else select(lessons, known)
    present = [name for name in known if name in chosen or os.path.exists(folder / name)]
    files = contents(address, student=student, lessons=present)
    earlier = {*present} - {*chosen}
    return write_new_files(folder, {name: files[name] for name in files if name not in earlier})


def write_new_files(folder: Path, files: Mapping[str, bytes]) -> Outcome:
    outcome = Outcome()
    for name, content in files.items():
        path = folder / name
        try:
            if _create(path, content):
                outcome.written.append(name)
            elif not path.is_file() or path.read_bytes() != content:
                outcome.kept.append(name)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"cannot write {path}: {path.parent} is not a folder") from None
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
    return outcome


def _create(path: Path, content: bytes) -> bool:
    """False if something has that name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(content)
    except BaseException:
        path.unlink()  # or the next run would take half a file for the reader's edit
        raise
    return True
