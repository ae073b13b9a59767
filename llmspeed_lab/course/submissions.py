"""Finds a class's notebooks, and whose each is."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_NOTEBOOK = re.compile(r".*\.ipynb(\.json|\.txt)?", re.IGNORECASE | re.DOTALL)  # as browsers save


class Submission(NamedTuple):
    student: str
    path: Path  # a notebook, or a folder that has none


def find_submissions(paths: Sequence[Path]) -> list[Submission]:
    """A student is a folder among `paths`, or the one in which a notebook among them lies.

    One folder that has notebooks in its subfolders is the whole class.
    """
    if len(paths) == 1 and any(nested.parent != paths[0] for nested in _notebooks_in(paths[0])):
        paths = [each for each in sorted(paths[0].iterdir()) if _may_be_a_students(each)]
    paths = [path for path in paths if path.name != "__MACOSX"]
    found: dict[Path, Submission] = {}
    for path, student in zip(paths, _students_of(paths), strict=True):
        for notebook in sorted(_notebooks_in(path)) or [path]:
            found.setdefault(_absolute(notebook), Submission(student, notebook))
    return list(found.values())


def _students_of(paths: Sequence[Path]) -> list[str]:
    """Each is named from the class's folder down, so two sections may both have an Alex."""
    files = [_absolute(path) for path in paths]
    folders = [file if os.path.isdir(file) else file.parent for file in files]
    if len(set(folders)) <= 1:
        return [folder.name for folder in folders]
    root = Path(os.path.commonpath(folders))
    # What lies loose among the students' folders may be anyone's, so each file stands alone.
    owners = (
        file if folder == root else folder for file, folder in zip(files, folders, strict=True)
    )
    return [owner.relative_to(root).as_posix() for owner in owners]


def _notebooks_in(folder: Path) -> Iterator[Path]:
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = filter(_is_visible, subfolders)
        yield from (Path(parent, f) for f in files if _is_visible(f) and _NOTEBOOK.fullmatch(f))


def _may_be_a_students(path: Path) -> bool:
    """An archive cannot be graded, but its owner should not vanish from the grades."""
    is_work = os.path.isdir(path) or _NOTEBOOK.fullmatch(path.name) or path.suffix == ".zip"
    return bool(is_work) and _is_visible(path.name)


def _is_visible(name: str) -> bool:
    """Not Jupyter's checkpoints, or what a Mac adds to an archive."""
    return not name.startswith(".") and name != "__MACOSX"


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))
