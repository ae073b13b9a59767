"""Every exercise has its hints in steps, and its notebook shows the same ones."""

import html
import json
import re

import pytest

from llmspeed_lab.exercises.catalogue import exercise_for, lessons_by_exercise
from tests.lessons.support import NOTEBOOKS

LESSONS = lessons_by_exercise()
each_exercise = pytest.mark.parametrize("name", LESSONS)


@each_exercise
def test_there_is_a_nudge_the_idea_and_nearly_the_code(name):
    for level in exercise_for(name).levels:
        assert len(level.hints) >= 3
        assert all(step.count("`") % 2 == 0 for step in level.hints)


@each_exercise
def test_the_saved_notebook_has_the_present_hints(name):
    (path,) = (path for path in NOTEBOOKS if LESSONS[name].goes_with(path.name))
    cells = json.loads(path.read_text())["cells"]
    (cell,) = (cell for cell in cells if cell["source"][:1] == [f"%%exercise {name}\n"])
    markup = "".join(cell["outputs"][-1]["data"]["text/html"])
    shown = re.findall("</summary><p[^>]*>(.*?)</p>", re.sub("</?code>", "`", markup))
    assert tuple(map(html.unescape, shown)) == exercise_for(name).levels[0].hints, "make refresh"
