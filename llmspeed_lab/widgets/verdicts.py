"""An exercise's verdict, and its solution for a reader who asks."""

import html
import re

from llmspeed_lab.exercises.catalogue import exercise_for, solutions_are_offered
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.verdict import Verdict
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.listings import highlighted
from llmspeed_lab.widgets.page import Page, preformatted
from llmspeed_lab.widgets.topic import StageLike, as_stage

_MOST_PRINTED_LINES = 40


def solution(stage: StageLike) -> Page:
    """Show our answer to the exercise in a stage's lesson."""
    exercise = exercise_for(stage if isinstance(stage, str) else as_stage(stage).name)
    if not solutions_are_offered():
        refusal = "This is a student's copy, which offers no solutions. Try the exercise's hint."
        return Page(refusal, f"<p>{refusal}</p>")
    return Page(f"A solution for {exercise.name}", highlighted(exercise.solution))


def verdict_page(exercise: Exercise, verdict: Verdict) -> Page:
    word, color = ("Passed", style.GREEN) if verdict.passed else ("Not yet", style.ORANGE)
    opening = " This is still the starter: edit it, and run the cell again." * verdict.untouched
    parts = [f"<b>{word}.</b>{opening}", preformatted(verdict.message)]
    if verdict.printed:
        lines = verdict.printed.splitlines()[:_MOST_PRINTED_LINES]
        parts += ["In that trial it printed:", preformatted("\n".join(lines))]
    if not verdict.passed:
        parts.append(folded_hints(exercise))
    frame = f"border-left:4px solid {color};padding:4px 12px"
    return Page(f"{exercise.name}: {word.lower()}", f'<div style="{frame}">{"".join(parts)}</div>')


def folded_hints(exercise: Exercise) -> str:
    """Each step is folded inside the one before, which needs no running kernel."""
    folded = ""
    if solutions_are_offered():
        folded = _paragraph(f'For a solution, run `lab.widgets.solution("{exercise.name}")`.')
    for number, step in reversed(list(enumerate(exercise.hints, start=1))):
        title = f"Hint {number} of {len(exercise.hints)}" if len(exercise.hints) > 1 else "Hint"
        folded = f"<details><summary>{title}</summary>{_paragraph(step)}{folded}</details>"
    return folded


def _paragraph(text: str) -> str:
    """What stands in backticks is code."""
    markup = re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(text))
    return f'<p style="margin:4px 0 8px">{markup}</p>'
