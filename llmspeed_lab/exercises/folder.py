"""Reads an exercise from its folder, which has the same form in the package and outside it.

A handout's folder has the starter in place of the solution.
"""

import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.exercise import Exercise, Level
from llmspeed_lab.exercises.regions import Versions, split_versions
from llmspeed_lab.saved_text import as_text

SOLUTION_FILE, STARTER_FILE, TRIALS_FILE = "solution.cu", "starter.cu", "trials.py"
STATEMENT_FILE, RELEASED_FILE = "statement.md", "released_starters.txt"


def load_exercise(folder: str | os.PathLike[str], name: str | None = None) -> Exercise:
    """The exercise in this folder, as its files stand. By default it has the folder's name."""
    folder = absolute(folder)
    if not os.path.isdir(folder):
        raise InputError(f"there is no folder {folder}, in which that exercise's files should be")
    starter, solution = _versions_in(folder)
    module = _load_trials(folder / TRIALS_FILE)
    released = re.sub("#.*", "", _read_if_there(folder / RELEASED_FILE))
    return Exercise(
        name or folder.name,
        launcher=_launcher_of(module),
        levels=_levels_of(module),
        starter=starter,
        solution=solution,
        statement=_read_if_there(folder / STATEMENT_FILE),
        released_starters=frozenset(released.split()),
    )


def exercise_folders(folder: str | os.PathLike[str]) -> list[Path]:
    """This folder if it is an exercise, or else those in it that are."""
    folder = absolute(folder)
    if _is_exercise(folder):
        return [folder]
    try:
        visible = (each for each in folder.iterdir() if not each.name.startswith("."))
        found = sorted(filter(_is_exercise, visible))
    except OSError as error:
        raise InputError(f"cannot read the exercises in {folder}: {error.strerror}") from None
    if not found:
        raise InputError(f"neither {folder} nor a folder in it has a {TRIALS_FILE}")
    return found


def absolute(folder: str | os.PathLike[str]) -> Path:
    """A link is not followed: its own name is the exercise's."""
    return Path(os.path.abspath(os.path.expanduser(folder)))


def _is_exercise(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (SOLUTION_FILE, TRIALS_FILE))


def _versions_in(folder: Path) -> Versions:
    if os.path.exists(folder / STARTER_FILE) and not os.path.exists(folder / SOLUTION_FILE):
        return Versions(_read(folder / STARTER_FILE), solution="")
    marked = _read(folder / SOLUTION_FILE)
    try:
        return split_versions(marked)
    except InputError as error:
        raise InputError(f"{folder / SOLUTION_FILE}: {error}") from None


def _load_trials(path: Path) -> ModuleType:
    """Not by an import, which would keep the first version of a file that is being edited."""
    module = ModuleType(f"the trials in {path.parent}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # a dataclass looks for its module there
    text = _read(path)
    try:
        exec(compile(text, path, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"cannot load {path}: {describe_fault(error)}") from error
    return module


def describe_fault(error: Exception) -> str:
    """One line for an exception in an exercise's own Python, with its place there."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename).name == TRIALS_FILE]
    where = f" ({TRIALS_FILE}, line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{where}"


def _launcher_of(module: ModuleType) -> str:
    launcher = getattr(module, "LAUNCHER", None)
    if not (isinstance(launcher, str) and launcher.isidentifier()):
        raise _lacks(module, 'LAUNCHER, the name of the extern "C" function that it calls')
    return launcher


def _levels_of(module: ModuleType) -> tuple[Level, ...]:
    if hasattr(module, "LEVELS"):
        levels = module.LEVELS
        if not (levels and isinstance(levels, list | tuple) and all(map(_is_level, levels))):
            raise _lacks(module, "LEVELS as a list of Level(name, trials, hint)")
        return tuple(levels)
    if not _is_hint(getattr(module, "HINT", None)):
        raise _lacks(module, "HINT, a string or a list of them")
    if not callable(getattr(module, "trials", None)):
        raise _lacks(module, "a function trials(attempt)")
    return (Level("right", module.trials, module.HINT),)


def _is_level(level: Any) -> bool:
    return isinstance(level, Level) and callable(level.trials) and _is_hint(level.hint)


def _is_hint(hint: Any) -> bool:
    steps = hint if isinstance(hint, list | tuple) else [hint]
    return all(isinstance(step, str) for step in steps)


def _lacks(module: ModuleType, what: str) -> InputError:
    return InputError(f"{module.__file__} has to define {what}")


def _read_if_there(path: Path) -> str:
    return _read(path) if path.exists() else ""


def _read(path: Path) -> str:
    try:
        return as_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the exercise's {path}: {error.strerror}") from None
