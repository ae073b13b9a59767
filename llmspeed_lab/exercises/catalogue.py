"""The workbook's own exercises: each is the `exercise` folder of a lesson, and has its name."""

import os

from llmspeed_lab.curriculum import Lesson, lessons_with
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.folder import load_exercise

SOLUTIONS_SETTING = "LLMSPEED_LAB_SOLUTIONS"
_FOLDER = "exercise"


def exercise_for(name: str) -> Exercise:
    if name not in (known := lessons_by_exercise()):
        raise InputError(f"there is no exercise {name!r}; there are {', '.join(sorted(known))}")
    return load_exercise(known[name].folder / _FOLDER, name)


def lessons_by_exercise() -> dict[str, Lesson]:
    return lessons_with(_FOLDER)


def solutions_are_offered() -> bool:
    """Not in a student's copy of the workbook."""
    return os.environ.get(SOLUTIONS_SETTING) != "0"
