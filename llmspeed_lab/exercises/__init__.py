"""Builds, runs and grades answers. These names are for the author of an exercise."""

from llmspeed_lab.core.case import FP32_EPSILON, Expected, summation_error
from llmspeed_lab.emulator.events import Event
from llmspeed_lab.exercises.attempt import Attempt
from llmspeed_lab.exercises.exercise import Level
from llmspeed_lab.exercises.folder import load_exercise
from llmspeed_lab.exercises.runs import Run
from llmspeed_lab.exercises.verdict import NotYet
from llmspeed_lab.measure.traffic import SECTOR_BYTES
from llmspeed_lab.multiples import ceil_div

__all__ = [
    "FP32_EPSILON",
    "SECTOR_BYTES",
    "Attempt",
    "Event",
    "Expected",
    "Level",
    "NotYet",
    "Run",
    "ceil_div",
    "load_exercise",
    "summation_error",
]
