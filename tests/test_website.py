"""`make site` builds with no dead link, and shows all of a lesson."""

import json
import re

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

from tests.support import ROOT

pytestmark = pytest.mark.slow
LESSON = "04_rows_softmax"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    config = load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path_factory.mktemp("site")))
    assert config.strict
    config.plugins.on_startup(command="build", dirty=False)
    build(config)
    return ROOT / config.site_dir


def test_a_lesson_has_its_pictures_formulas_and_folded_answers(site):
    folder = site / "notebooks" / LESSON
    page = (folder / "index.html").read_text(encoding="utf-8")
    pictures = re.findall(r'<img [^>]*src="([^"]+)"', page)
    notebook = json.loads((ROOT / "notebooks" / f"{LESSON}.ipynb").read_bytes())
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    assert len(pictures) == sum("image/png" in output.get("data", {}) for output in outputs) > 0
    assert all((folder / path).read_bytes().startswith(b"\x89PNG") for path in pictures)
    assert "<mfrac>" in page
    assert re.search(r"<summary>Answers</summary>\s*<ol>", page)


def test_search_finds_the_glossary_and_the_lessons(site):
    index = json.loads((site / "search/search_index.json").read_bytes())["docs"]
    found = {entry["location"] for entry in index if "online softmax" in entry["title"]}
    assert "docs/glossary/#online-softmax" in found
    assert any(location.startswith(f"notebooks/{LESSON}/") for location in found)
