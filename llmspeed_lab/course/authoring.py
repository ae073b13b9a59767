"""An instructor's own exercise: starting one, trying it, and handing it out."""

import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llmspeed_lab.course.syllabus import load_own_exercises
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.folder import (
    SOLUTION_FILE,
    STARTER_FILE,
    STATEMENT_FILE,
    TRIALS_FILE,
    describe_fault,
    exercise_folders,
    load_exercise,
)
from llmspeed_lab.exercises.verdict import Verdict
from llmspeed_lab.workbook import colab
from llmspeed_lab.workbook.address import Address
from llmspeed_lab.workbook.contents import as_file, prepare_for_a_student
from llmspeed_lab.workbook.copying import Outcome, write_new_files

TEMPLATE = Path(__file__).with_name("template")
_FIRST_CELL = """\
try:
    import llmspeed_lab as lab
except ModuleNotFoundError:
    raise ImportError("Install the workbook first: %pip install its folder or git+ URL") from None
"""


def new_exercise(folder: Path) -> list[str]:
    """Copies the template there, and returns its files' names."""
    names = [SOLUTION_FILE, TRIALS_FILE, STATEMENT_FILE]
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already has a {taken[0]}: name a new folder")
    return write_new_files(folder, {name: (TEMPLATE / name).read_bytes() for name in names}).written


def try_exercise(exercise: Exercise, solution: str) -> tuple[Verdict, Verdict]:
    """The verdicts on the solution and the starter. Raises unless they are as they should be."""
    if not solution:
        raise InputError(f"{exercise.name} has no {SOLUTION_FILE}: is it a handout?")
    try:
        solved, untouched = exercise.grade(solution), exercise.grade(exercise.starter)
    except LabError:
        raise
    except Exception as error:
        raise InputError(f"the trials of {exercise.name} fail: {describe_fault(error)}") from error
    if not solved.passed:
        raise InputError(f"the solution of {exercise.name} does not pass: {solved.message}")
    if untouched.passed:
        raise InputError(f"the starter of {exercise.name} passes: it needs a trial that it fails")
    if untouched.message.startswith("cannot build"):
        raise InputError(f"the starter of {exercise.name} does not compile: {untouched.message}")
    return solved, untouched


def hand_out(folder: Path, destination: Path, address: Address | None) -> Outcome:
    """For each exercise, a notebook and a folder with the starter and the trials.

    No other file goes along, since a draft or an editor's backup could hold the solution.
    """
    if leak := next(_solutions_under(destination), None):
        raise InputError(f"{destination} is no place for a handout, since it holds {leak}")
    files: dict[str, bytes] = {}
    exercises = load_own_exercises([folder]).values()
    for source, exercise in zip(exercise_folders(folder), exercises, strict=True):
        given = {
            f"{exercise.name}/{STARTER_FILE}": exercise.starter.encode(),
            f"{exercise.name}/{TRIALS_FILE}": (source / TRIALS_FILE).read_bytes(),
        }
        with tempfile.TemporaryDirectory() as rehearsal:  # with just what a student will have
            write_new_files(Path(rehearsal), given)
            try_exercise(load_exercise(Path(rehearsal, exercise.name)), exercise.solution)
        files |= given | {f"{exercise.name}.ipynb": _notebook_for(exercise, address)}
    return write_new_files(destination, files)


def _solutions_under(folder: Path) -> Iterator[Path]:
    for parent, _, files in os.walk(folder):
        if SOLUTION_FILE in files:
            yield Path(parent, SOLUTION_FILE)


def _notebook_for(exercise: Exercise, address: Address | None) -> bytes:
    magic = f"%%exercise {shlex.quote(f'./{exercise.name}')}"
    cells = [
        _cell("markdown", "statement", exercise.statement or f"# {exercise.name}"),
        _cell("code", "setup", _FIRST_CELL),
        _cell("code", "exercise", f"{magic}\n{exercise.starter}"),
    ]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {
        "cells": cells,
        "metadata": {"kernelspec": kernel},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    if address:
        colab.install_from(address, notebook)
    prepare_for_a_student(notebook)
    return as_file(notebook).encode()


def _cell(kind: str, name: str, text: str) -> dict[str, Any]:
    lines = text.rstrip().splitlines(keepends=True)
    return {"cell_type": kind, "id": name, "metadata": {}, "source": lines}
