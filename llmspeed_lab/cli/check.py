"""The command that grades readers' notebooks."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from llmspeed_lab.cli.console import print_table
from llmspeed_lab.errors import InputError
from llmspeed_lab.exercises.catalogue import exercise_for, lessons_by_exercise
from llmspeed_lab.exercises.grading import grade_apart
from llmspeed_lab.exercises.notebooks import answers_in
from llmspeed_lab.jit.libraries import load_emulator
from llmspeed_lab.jit.toolchain import find_ninja
from llmspeed_lab.progress import progress

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Grade:
    notebook: str
    exercise: str | None
    status: Literal["passed", "failed", "not attempted", "unreadable"]
    message: str


def check(
    notebooks: Annotated[list[Path], typer.Argument(metavar="NOTEBOOK...")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    timeout: Annotated[float, typer.Option(min=1, max=3600, help="Seconds per answer.")] = 60,
) -> None:
    """Grade the exercises in readers' notebooks afresh, each in a process of its own."""
    # A fault of this machine must stop the grading, and not fail every reader.
    find_ninja()
    load_emulator()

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
    if unreadable := next((grade for grade in grades if grade.status == "unreadable"), None):
        raise InputError(f"cannot grade {unreadable.notebook}: {unreadable.message}")


def _grade_notebook(path: Path, timeout: float) -> list[Grade]:
    try:
        answers = answers_in(path)
    except InputError as error:
        return [Grade(str(path), None, "unreadable", str(error))]
    if not answers:
        lesson = {file: name for name, file in lessons_by_exercise().items()}.get(path.name)
        return [Grade(str(path), lesson, "not attempted", "it has no %%exercise cell")]
    return [_grade_answer(str(path), name, answer, timeout) for name, answer in answers.items()]


def _grade_answer(notebook: str, name: str, answer: str, timeout: float) -> Grade:
    try:
        exercise = exercise_for(name)
    except InputError as error:
        return Grade(notebook, name, "failed", str(error))
    if exercise.is_starter(answer):
        return Grade(notebook, name, "not attempted", "it is still the starter")
    verdict = grade_apart(exercise, answer, timeout)
    return Grade(notebook, name, "passed" if verdict.passed else "failed", verdict.message)
