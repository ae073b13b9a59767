"""What the lessons' tests share. An answer is CUDA, or (old, new) edits of the solution."""

import json
import re

import pytest
from matplotlib.figure import Figure

from llmspeed_lab.exercises.catalogue import exercise_for
from tests.support import ROOT

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def refusing(name, answers):
    """`answers` has typical mistakes, each by a pattern for the complaint that it should get."""
    assert len(answers) >= 3

    @pytest.mark.slow
    @pytest.mark.parametrize("complaint", answers)
    def test(complaint):
        verdict = graded(name, answers[complaint], seed=0)
        assert not verdict.passed
        assert re.search(complaint, verdict.message), verdict.message

    return test


def accepting(name, answers):
    """`answers` are right, and not written like our solution."""

    @pytest.mark.slow
    @pytest.mark.parametrize("style", answers)
    def test(style):
        verdict = graded(name, answers[style], seed=1)
        assert verdict.passed, verdict.message

    return test


def reaching(name, answers):
    """`refusing`, for an assignment: each key has the levels passed too, before the pattern."""

    @pytest.mark.slow
    @pytest.mark.parametrize(("levels", "complaint"), answers)
    def test(levels, complaint):
        verdict = graded(name, answers[levels, complaint], seed=0)
        assert (verdict.passed, len(verdict.praise)) == (False, levels), verdict.message
        assert re.search(complaint, verdict.message, re.DOTALL), verdict.message

    return test


def graded(name, answer, seed):
    exercise = exercise_for(name)
    cuda = answer if isinstance(answer, str) else edited(exercise.solution, answer)
    return exercise.grade(cuda, seed)


def edited(cuda, edits):
    for old, new in edits:
        assert old in cuda
        cuda = cuda.replace(old, new)
    return cuda


def code_of(lesson):
    """The code cells of its notebook."""
    (path,) = (path for path in NOTEBOOKS if lesson.goes_with(path.name))
    cells = json.loads(path.read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def drawn(draw, **values):
    draw(figure := Figure(), **values)
    return figure
