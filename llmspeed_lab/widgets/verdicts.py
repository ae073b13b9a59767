"""An exercise's verdict, and its solution for a reader who asks."""

import html
import json
import re
from collections.abc import Sequence

from llmspeed_lab.exercises.catalogue import find_exercise, solutions_are_offered
from llmspeed_lab.exercises.exercise import Exercise
from llmspeed_lab.exercises.verdict import Verdict
from llmspeed_lab.widgets import style
from llmspeed_lab.widgets.listings import highlighted
from llmspeed_lab.widgets.page import Page, preformatted
from llmspeed_lab.widgets.topic import StageLike, as_stage

_MOST_PRINTED_LINES = 40


def solution(stage: StageLike) -> Page:
    """Show the answer to the exercise in a stage's lesson, or in a folder."""
    exercise = find_exercise(stage if isinstance(stage, str) else as_stage(stage).name)
    if not _offers_solution(exercise):
        refusal = "This is a student's copy, which offers no solutions. Try the exercise's hints."
        return Page(refusal, f"<p>{refusal}</p>")
    return Page(f"A solution for {exercise.name}", highlighted(exercise.solution))


def verdict_page(exercise: Exercise, verdict: Verdict, variable: str | None = None) -> Page:
    """`variable` is where the answer has been kept."""
    word, color = ("Passed", style.GREEN) if verdict.passed else ("Not yet", style.ORANGE)
    opening = " This is still the starter: edit it, and run the cell again." * verdict.untouched
    report = _levels(exercise, verdict) if exercise.has_levels else preformatted(verdict.message)
    parts = [f"<b>{word}.</b>{opening}", report]
    if verdict.printed:
        lines = verdict.printed.splitlines()[:_MOST_PRINTED_LINES]
        parts += ["In that trial it printed:", preformatted("\n".join(lines))]
    if variable and verdict.praise:
        call = f"`{variable}(...)` now calls your `{exercise.launcher}`"
        uses = f"`lab.trace({variable}, ...)`, or on a GPU `lab.benchmark({variable}, ...)`"
        parts.append(_paragraph(f"{call}. Try {uses}."))
    if not verdict.passed:
        parts.append(_folded_hints(exercise, exercise.levels[len(verdict.praise)].hints))
    frame = f"border-left:4px solid {color};padding:4px 12px"
    return Page(f"{exercise.name}: {word.lower()}", f'<div style="{frame}">{"".join(parts)}</div>')


def _offers_solution(exercise: Exercise) -> bool:
    return solutions_are_offered() and bool(exercise.solution)


def _levels(exercise: Exercise, verdict: Verdict) -> str:
    """A line for each. The complaint stands under the first that was not passed."""
    lines = []
    for index, level in enumerate(exercise.levels):
        title = html.escape(f"Level {index + 1}: {level.name}.")
        if index < len(verdict.praise):
            lines.append(f"<div>✓ <b>{title}</b> {html.escape(verdict.praise[index])}</div>")
        elif index == len(verdict.praise):
            lines.append(f"<div>✗ <b>{title}</b>{preformatted(verdict.message)}</div>")
        else:
            lines.append(f'<div style="opacity:0.6">○ {title}</div>')
    return f'<div style="margin:6px 0;line-height:1.6">{"".join(lines)}</div>'


def _folded_hints(exercise: Exercise, hints: Sequence[str]) -> str:
    """Each step is folded inside the one before, which needs no running kernel."""
    folded = ""
    if _offers_solution(exercise):
        name = json.dumps(exercise.name, ensure_ascii=False)
        folded = _paragraph(f"For a solution, run `lab.widgets.solution({name})`.")
    for number, step in reversed(list(enumerate(hints, start=1))):
        title = f"Hint {number} of {len(hints)}" if len(hints) > 1 else "Hint"
        folded = f"<details><summary>{title}</summary>{_paragraph(step)}{folded}</details>"
    return folded


def _paragraph(text: str) -> str:
    """What stands in backticks is code."""
    markup = re.sub("`([^`]+)`", r"<code>\1</code>", html.escape(text))
    return f'<p style="margin:4px 0 8px">{markup}</p>'
