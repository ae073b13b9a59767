"""The commands for an exercise of your own: new, test and handout."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from llmspeed_lab.cli.console import printable
from llmspeed_lab.course.authoring import hand_out, new_exercise, try_exercise
from llmspeed_lab.course.syllabus import load_own_exercises
from llmspeed_lab.workbook.address import find_address

app = typer.Typer(help="Write an exercise of your own, and hand it out.")
Exercises = Annotated[Path, typer.Argument(metavar="DIR", help="An exercise, or a folder of them.")]


@app.command()
def new(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Its folder.")]) -> None:
    """Make an exercise that works, to edit into your own."""
    names, quoted = new_exercise(folder), shlex.quote(str(folder))
    print(printable(f"Written to {folder}: {', '.join(names)}"))
    print(printable(f"Edit them, and try them with: llmspeed-lab exercise test {quoted}"))


@app.command()
def test(folder: Exercises) -> None:
    """Check that the solution passes, and that the starter compiles and does not."""
    for name, exercise in load_own_exercises([folder]).items():
        solved, untouched = try_exercise(exercise, exercise.solution)
        print(printable(f"{name}: the solution passes. {solved.message}"))
        print(printable(f"{name}: the starter does not. {untouched.message}"))


@app.command()
def handout(
    folder: Exercises,
    destination: Annotated[Path, typer.Argument(metavar="OUT", help="What students will get.")],
) -> None:
    """Write each exercise's notebook, starter and trials, and no solution. No file is changed."""
    outcome = hand_out(folder, destination, find_address())
    print(
        printable(
            "\n".join([f"Files written to {destination}: {len(outcome.written)}", *outcome.remarks])
        )
    )
