"""The command that grades readers' notebooks."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from llmspeed_lab.cli.console import print_table
from llmspeed_lab.course.gradebook import as_csv
from llmspeed_lab.course.grading import Grade, grade_class
from llmspeed_lab.course.submissions import find_submissions
from llmspeed_lab.course.syllabus import Syllabus
from llmspeed_lab.errors import InputError, LabError
from llmspeed_lab.exercises.exercise import SECONDS_PER_ANSWER

FORMAT_VERSION = 1


def check(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Notebooks, students' folders, or the class's."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    as_spreadsheet: Annotated[
        bool, typer.Option("--csv", help="Print CSV: students down, exercises across.")
    ] = False,
    exercises: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="An exercise of your own, or a folder of them."),
    ] = None,
    lessons: Annotated[
        str | None, typer.Option(metavar="02-13,80", help="Grade only these of the lessons.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=1, max=3600, help="Seconds per answer and level.")
    ] = SECONDS_PER_ANSWER,
) -> None:
    """Grade the exercises in readers' notebooks afresh, each in a confined process."""
    if as_json and as_spreadsheet:
        raise InputError("give --json or --csv, not both")
    syllabus = Syllabus(exercises or (), lessons)
    grades = grade_class(find_submissions(paths), syllabus, timeout)

    if as_spreadsheet:
        sys.stdout.buffer.write(as_csv(grades, syllabus))
    elif as_json:
        report = {"format_version": FORMAT_VERSION, "grades": [asdict(each) for each in grades]}
        print(json.dumps(report, indent=2))
    else:
        rows = [(g.notebook, g.exercise or "", g.status, _why(g)) for g in grades]
        print_table(("Notebook", "Exercise", "Result", "Why"), rows, text_columns=4)
    if ungraded := [grade for grade in grades if grade.status in ("unreadable", "error")]:
        others = f" (and {len(ungraded) - 1} more)" if len(ungraded) > 1 else ""
        raise LabError(f"cannot grade {ungraded[0].notebook}{others}: {ungraded[0].message}")


def _why(grade: Grade) -> str:
    first_line = grade.message.partition("\n")[0].removesuffix(":")
    return f"Note: {grade.note}. {first_line}" if grade.note else first_line
