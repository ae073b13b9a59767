"""The lessons are one book: the map in lesson 00, their titles and their links agree."""

import re

import pytest

from tests.test_docs import NOTEBOOKS, PAGES, each, prose_of
from tools.link_glossary import unlinked

NAMED_LINK = re.compile(r"\[(\d\d · [^]]+)\]\(\S*?(\d\d_\w+\.ipynb)\)")
MAP = {file: name for name, file in NAMED_LINK.findall(prose_of(NOTEBOOKS[0]))}
LESSONS = [path for path in NOTEBOOKS if "assignment" not in path.name]
PANEL_HEADINGS = {
    "correctness": "Is it right?",
    "memory": "What does it move?",
    "speedup": "How fast is it?",
}


def test_the_map_has_every_lesson_in_order():
    assert list(MAP) == [path.name for path in NOTEBOOKS[1:]]


@each(NOTEBOOKS[1:])
def test_a_title_has_the_name_that_the_map_gives(path):
    number, name = MAP[path.name].split(" · ")
    title = prose_of(path).splitlines()[0]
    assert title.startswith(f"# {number} · ")
    assert name.lower() in title.lower()


@each(PAGES + NOTEBOOKS)
def test_a_link_names_the_lesson_that_it_opens(path):
    prose, names = prose_of(path), MAP | {NOTEBOOKS[0].name: "00 · Start here"}
    assert [name for name, file in NAMED_LINK.findall(prose) if name != names[file]] == []
    numbered = re.findall(r"\[(?:[Ll]essons? )?(\d\d)\b[^]]*\]\(\S*?(\d\d)_\w+\.ipynb", prose)
    assert [number for number, opened in numbered if number != opened] == []


@pytest.mark.parametrize(
    ("path", "following"), [*zip(LESSONS, NOTEBOOKS[1:], strict=False)], ids=lambda p: p.name[:2]
)
def test_a_lesson_leads_to_the_next(path, following):
    (line,) = re.findall(r"^\*\*Next:\*\* .*", prose_of(path), re.MULTILINE)
    assert NAMED_LINK.search(unlinked(line))[2] == following.name


@each(LESSONS[2:])  # lesson 01 introduces them
def test_the_three_panels_have_the_same_headings_everywhere(path):
    shown = re.findall(r'"lab\.widgets\.(correctness|memory|speedup)\(', path.read_text("utf-8"))
    headings = re.findall(r"^#+ (.+)", prose_of(path), re.MULTILINE)
    assert {PANEL_HEADINGS[panel] for panel in shown} <= set(headings)
