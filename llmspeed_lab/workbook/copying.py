"""Writes the workbook into a reader's folder, and never over a file that is already there."""

from dataclasses import dataclass, field
from pathlib import Path

from llmspeed_lab.errors import InputError
from llmspeed_lab.workbook.address import Address
from llmspeed_lab.workbook.contents import contents


@dataclass(frozen=True)
class Outcome:
    written: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)  # already there, with other contents


def copy_workbook(folder: Path, address: Address | None, *, student: bool) -> Outcome:
    outcome = Outcome()
    for name, content in contents(address, student=student).items():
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
