"""An exercise's verdict, and its solution for a reader who asks."""

import html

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
        ask = f'For a solution, run <code>lab.widgets.solution("{exercise.name}")</code>.'
        hint = html.escape(exercise.hint) + (f" {ask}" if solutions_are_offered() else "")
        parts.append(f"<details><summary>Hint</summary>{hint}</details>")
    frame = f"border-left:4px solid {color};padding:4px 12px"
    return Page(f"{exercise.name}: {word.lower()}", f'<div style="{frame}">{"".join(parts)}</div>')
