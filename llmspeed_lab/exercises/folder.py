"""Reads an exercise from its folder, which has the same form in the package and outside it."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.regions import split_versions
from llmspeed_lab.saved_text import as_text

SOLUTION_FILE, TRIALS_FILE, RELEASED_FILE = "solution.cu", "trials.py", "released_starters.txt"


def load_exercise(folder: str | os.PathLike[str], name: str | None = None) -> Exercise:
    """The exercise in this folder, as its files stand. By default it has the folder's name."""
    folder = Path(folder).expanduser().resolve()
    marked = _read(folder / SOLUTION_FILE)
    try:
        starter, solution = split_versions(marked)
    except InputError as error:
        raise InputError(f"{folder / SOLUTION_FILE}: {error}") from None
    module = _load_trials(folder / TRIALS_FILE)
    released = _read(folder / RELEASED_FILE) if (folder / RELEASED_FILE).exists() else ""
    return Exercise(
        name or folder.name,
        launcher=module.LAUNCHER,
        hints=tuple(filter(None, _steps(module.HINT))),
        trials=module.trials,
        starter=starter,
        solution=solution,
        released_starters=frozenset(re.sub("#.*", "", released).split()),
    )


def _load_trials(path: Path) -> ModuleType:
    """Not by an import, which would keep the first version of a file that is being edited."""
    module = ModuleType(f"the trials in {path.parent}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # a dataclass looks for its module there
    exec(compile(_read(path), path, "exec"), vars(module))

    launcher = getattr(module, "LAUNCHER", None)
    defined = {
        'LAUNCHER, the name of the extern "C" function that it calls': (
            isinstance(launcher, str) and launcher.isidentifier()
        ),
        "HINT, a string or a list of them": all(
            isinstance(step, str) for step in _steps(getattr(module, "HINT", None))
        ),
        "a function trials(attempt)": callable(getattr(module, "trials", None)),
    }
    if missing := [what for what, is_there in defined.items() if not is_there]:
        raise InputError(f"{path} has to define {missing[0]}")
    return module


def _steps(hint: Any) -> Sequence[Any]:
    return hint if isinstance(hint, list | tuple) else [hint]


def _read(path: Path) -> str:
    try:
        return as_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the exercise's {path}: {error.strerror}") from None
