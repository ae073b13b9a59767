"""Grades a class's notebooks."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

from llmspeed_lab.course.submissions import Submission
from llmspeed_lab.course.syllabus import Syllabus
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.folder import describe_fault
from llmspeed_lab.exercises.notebooks import read_notebook
from llmspeed_lab.exercises.resemblance import copied_share
from llmspeed_lab.exercises.verdict import Verdict
from llmspeed_lab.jit.libraries import load_emulator
from llmspeed_lab.progress import progress

_MOST_VERSIONS = 5

Status = Literal[
    "passed", "failed", "not attempted", "no exercise", "missing", "unreadable", "error"
]


@dataclass(frozen=True)
class Grade:
    student: str
    notebook: str
    exercise: str | None
    status: Status
    message: str
    levels_passed: int = 0
    levels: int = 0  # 0 if no answer was judged
    note: str = ""  # what the instructor should look into, whatever the status


def grade_class(
    submissions: Sequence[Submission], syllabus: Syllabus, seconds: float
) -> list[Grade]:
    load_emulator()  # if this fails, so would every answer
    grades: list[Grade] = []
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        jobs = [pool.submit(_grade_notebook, each, syllabus, seconds) for each in submissions]
        for number, job in enumerate(jobs, start=1):
            with progress(f"Grading {number} of {len(jobs)} ..."):
                grades += job.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return grades


def _grade_notebook(submission: Submission, syllabus: Syllabus, seconds: float) -> list[Grade]:
    student, path = submission
    grade = partial(Grade, student, str(path))
    if os.path.isdir(path):
        return [grade(None, "missing", "this folder has no notebook")]
    try:
        notebook = read_notebook(path)
    except InputError as error:
        return [grade(None, "unreadable", str(error))]

    expected = syllabus.set_in(path.name, notebook.title)
    answers: dict[str, list[str]] = {name: [] for name in expected or ()}
    for written, cuda in notebook.answers:
        answers.setdefault(syllabus.name_of(written), []).append(cuda)
    if not answers and expected is None:
        return [grade(None, "not attempted", "it has no %%exercise cell")]
    if not answers:
        return [grade(None, "no exercise", "this lesson has none")]

    grades = []
    for name in (name for name in answers if name not in syllabus.left_out):
        try:
            grades.append(_grade_cells(grade, syllabus.exercise(name), answers[name], seconds))
        except Exception as error:  # whatever an answer does wrong is a verdict, and is not raised
            unforeseen = f"the grader failed: {describe_fault(error)}"
            cause = str(error) if isinstance(error, LabError) else unforeseen
            grades.append(grade(name, "error", cause))
    return grades or [grade(None, "no exercise", "its lesson is not among --lessons")]


def _grade_cells(
    grade: partial[Grade], exercise: Exercise, cells: list[str], seconds: float
) -> Grade:
    edited = [number for number, cell in enumerate(cells) if not exercise.is_starter(cell)]
    if not edited:
        why = "it is still the starter" if cells else "it has no %%exercise cell"
        return grade(exercise.name, "not attempted", why)
    counted, verdict = _best_version(
        exercise, {number: cells[number] for number in edited}, seconds
    )
    copied = copied_share(exercise, cells[counted])

    message = verdict.message
    if exercise.has_levels and not verdict.passed:
        message = f"{len(verdict.praise)} of {len(exercise.levels)} levels passed. {message}"
    if len(cells) > 1:
        which = f"Of {len(cells)} cells for this exercise, number {counted + 1} counts."
        message = f"{which} {message}"
    return grade(
        exercise.name,
        "passed" if verdict.passed else "failed",
        message,
        levels_passed=len(verdict.praise),
        levels=len(exercise.levels),
        note=f"it has {copied:.0%} of the solution's text, names aside" if copied else "",
    )


def _best_version(exercise: Exercise, cells: dict[int, str], seconds: float) -> tuple[int, Verdict]:
    """The last cell, or with levels the best of the last few: a faster try may break a level."""
    verdicts = {}
    for number in sorted(cells, reverse=True)[: _MOST_VERSIONS if exercise.has_levels else 1]:
        verdicts[number] = exercise.grade(cells[number], seconds=seconds)
        if verdicts[number].passed:
            break
    return max(verdicts.items(), key=lambda each: len(each[1].praise))
