"""The workbook's own exercises. A lesson's `exercise/` has the lesson's name, and a further one,
in `exercise_TOPIC/`, has that name with `_TOPIC` after it.
"""

import os
from pathlib import Path

from llmspeed_lab.curriculum import Lesson, lessons
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.folder import load_exercise

SOLUTIONS_SETTING = "LLMSPEED_LAB_SOLUTIONS"
_FOLDER = "exercise"


def exercise_for(name: str) -> Exercise:
    if name not in (known := _folders()):
        raise InputError(f"there is no exercise {name!r}; there are {', '.join(sorted(known))}")
    return load_exercise(known[name][1], name)


def find_exercise(name: str) -> Exercise:
    """One of the workbook's, or else the one in that folder, whose trials.py it runs."""
    if name not in lessons_by_exercise() and (is_path(name) or os.path.isdir(name)):
        return load_exercise(name, name)
    return exercise_for(name)


def is_path(name: str) -> bool:
    return name.startswith((".", "/", "~"))


def lessons_by_exercise() -> dict[str, Lesson]:
    return {name: lesson for name, (lesson, _) in _folders().items()}


def solutions_are_offered() -> bool:
    """Not in a student's copy of the workbook."""
    return os.environ.get(SOLUTIONS_SETTING) != "0"


def _folders() -> dict[str, tuple[Lesson, Path]]:
    return {
        lesson.name + folder.name.removeprefix(_FOLDER): (lesson, folder)
        for lesson in lessons()
        for folder in sorted(lesson.folder.glob(f"{_FOLDER}*/"))
    }
