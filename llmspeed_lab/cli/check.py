"""The command that grades readers' notebooks."""

import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from llmspeed_lab.cli.console import print_table
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.exercises.catalogue import exercise_for, lessons_by_exercise
from llmspeed_lab.exercises.exercise import SECONDS_PER_ANSWER
from llmspeed_lab.exercises.notebooks import parse_notebook, read_notebook
from llmspeed_lab.jit.libraries import load_emulator
from llmspeed_lab.progress import progress
from llmspeed_lab.workbook.contents import contents

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Grade:
    notebook: str
    exercise: str | None
    status: Literal["passed", "failed", "not attempted", "no exercise", "unreadable", "error"]
    message: str


def check(
    notebooks: Annotated[list[Path], typer.Argument(metavar="NOTEBOOK...")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    timeout: Annotated[
        float, typer.Option(min=1, max=3600, help="Seconds per answer.")
    ] = SECONDS_PER_ANSWER,
) -> None:
    """Grade the exercises in readers' notebooks afresh, each in a confined process."""
    load_emulator()  # if this fails, so would every answer

    grades: list[Grade] = []
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        jobs = [pool.submit(_grade_notebook, path, timeout) for path in notebooks]
        for number, job in enumerate(jobs, start=1):
            with progress(f"Grading {number} of {len(jobs)} ..."):
                grades += job.result()
    finally:
        pool.shutdown(cancel_futures=True)

    if as_json:
        report = {"format_version": FORMAT_VERSION, "grades": [asdict(each) for each in grades]}
        print(json.dumps(report, indent=2))
    else:
        rows = [(g.notebook, g.exercise or "", g.status, g.message.split("\n")[0]) for g in grades]
        print_table(("Notebook", "Exercise", "Result", "Why"), rows, text_columns=4)
    if ungraded := [grade for grade in grades if grade.status in ("unreadable", "error")]:
        others = f" (and {len(ungraded) - 1} more)" if len(ungraded) > 1 else ""
        raise LabError(f"cannot grade {ungraded[0].notebook}{others}: {ungraded[0].message}")


def _grade_notebook(path: Path, timeout: float) -> list[Grade]:
    try:
        notebook = read_notebook(path)
    except InputError as error:
        return [Grade(str(path), None, "unreadable", str(error))]
    if not notebook.answers:
        return [_grade_unanswered(path, notebook.title)]

    grades = []
    for name, cells in notebook.answers.items():
        try:
            grades.append(_grade_cells(str(path), name, cells, timeout))
        except Exception as error:  # whatever an answer does wrong is a verdict, and is not raised
            cause = str(error) if isinstance(error, LabError) else f"the grader failed: {error!r}"
            grades.append(Grade(str(path), name, "error", cause))
    return grades


def _grade_unanswered(path: Path, title: str) -> Grade:
    """Readers rename their files, so a lesson is known by its title too."""
    titles = _lesson_titles()
    file = next((file for file in titles if title == titles[file]), path.name)
    lessons = lessons_by_exercise().values() if file in titles else ()
    exercise = next((lesson.name for lesson in lessons if lesson.goes_with(file)), None)
    if file in titles and exercise is None:
        return Grade(str(path), None, "no exercise", "this lesson has none")
    return Grade(str(path), exercise, "not attempted", "it has no %%exercise cell")


@functools.cache
def _lesson_titles() -> dict[str, str]:
    files = contents(None, student=False).items()
    return {name: parse_notebook(text).title for name, text in files if name.endswith(".ipynb")}


def _grade_cells(notebook: str, name: str, cells: list[str], timeout: float) -> Grade:
    """The last cell that is not the starter counts."""
    exercise = exercise_for(name)
    edited = [number for number, cell in enumerate(cells) if not exercise.is_starter(cell)]
    if not edited:
        return Grade(notebook, name, "not attempted", "it is still the starter")
    verdict = exercise.grade(cells[edited[-1]], seconds=timeout)
    which = f"Of {len(cells)} cells for this exercise, number {edited[-1] + 1} counts. "
    message = which + verdict.message if len(cells) > 1 else verdict.message
    return Grade(notebook, name, "passed" if verdict.passed else "failed", message)
