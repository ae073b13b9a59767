"""Finds an exercise: `EXERCISE` in the module that is named after it, and so after its stage."""

import importlib
import os

from llmspeed_lab.core.registry import stages
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.exercise import Exercise

SOLUTIONS_SETTING = "LLMSPEED_LAB_SOLUTIONS"
WITHOUT_A_STAGE = {"model/rms_norm": "60_a_real_model.ipynb"}  # each with its lesson


def exercise_for(name: str) -> Exercise:
    if name not in (known := lessons_by_exercise()):
        raise InputError(f"there is no exercise {name!r}; there are {', '.join(known)}")
    module = importlib.import_module(f"llmspeed_lab.lessons.{known[name][3:-6]}.exercise.trials")
    exercise: Exercise = module.EXERCISE
    return exercise


def lessons_by_exercise() -> dict[str, str]:
    return {each.name: each.notebook for each in stages()} | WITHOUT_A_STAGE


def solutions_are_offered() -> bool:
    """Not in a student's copy of the workbook."""
    return os.environ.get(SOLUTIONS_SETTING) != "0"
