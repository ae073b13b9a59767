"""The lessons link their terms to the glossary, and only tools/link_glossary.py writes a link."""

import re

import pytest

from llmspeed_lab.workbook.address import Address
from llmspeed_lab.workbook.colab import link_glossary_online
from tests.support import ROOT
from tools.link_glossary import linked, terms, unlinked, with_links

PAGE = (ROOT / "docs/glossary.md").read_text(encoding="utf-8")
SMALL = terms("""
### warp

A group of `32` threads.

### warp tile

A warp's part.

### <a id="cta"></a>CTA
<!-- forms: thread block, block; only the first in: 75 -->
Many warps.
""")
WARP = '(../docs/glossary.md#warp "A group of 32 threads.")'


def links_in(cells, lesson="10"):
    return re.findall(r"\[([^]]+)\]\(\S*glossary\.md#(\S+)", "".join(linked(cells, lesson, SMALL)))


def test_only_the_first_use_in_a_lesson_is_linked():
    cells = ["**Warps** are not warpgroups. A warp waits.", "So does this warp."]
    assert linked(cells, "10", SMALL) == [cells[0].replace("Warps", f"[Warps]{WARP}"), cells[1]]


def test_the_longest_term_wins():
    assert links_in(["A warp tile per warp."]) == [("warp tile", "warp-tile"), ("warp", "warp")]


def test_an_ambiguous_form_is_left_alone_in_the_lessons_named():
    cells = ["A block of weights for each thread block."]
    assert links_in(cells, "10") == [("block", "cta")]
    assert links_in(cells, "75") == [("thread block", "cta")]


@pytest.mark.parametrize(
    "text",
    [
        "## A warp",
        "`a warp`",
        "```c\nint warp;\n\nwarp++;\n```",
        r"$\text{warp}$ and $$warp$$",
        "[a warp](02_rows_add.ipynb)",
        "<details><summary>The warp</summary>",
        "half-warp and gemm/warp",
        "## Further reading\n\n- *On the warp*",
    ],
)
def test_what_is_not_prose_is_left_alone(text):
    assert linked([text], "10", SMALL) == [text]


def test_a_link_follows_an_edit_and_changes_no_word():
    (before,) = linked(["One warp."], "10", SMALL)
    after = linked(["An earlier warp.", before], "10", SMALL)
    assert after == [f"An earlier [warp]{WARP}.", "One warp."]
    assert linked(after, "10", SMALL) == after
    assert unlinked(after[0]) == "An earlier warp."


def test_for_colab_the_links_lead_to_github_and_stay_there():
    notebook = {"cells": [{"source": linked(["One warp."], "10", SMALL)}]}
    link_glossary_online(Address("https://github.com/ada/lab.git", "v1"), notebook)
    online = notebook["cells"][0]["source"]
    assert "](https://github.com/ada/lab/blob/v1/docs/glossary.md#warp " in online[0]
    assert linked(online, "10", SMALL) == online


def test_every_entry_can_be_linked():
    glossary = terms(PAGE)
    assert len(glossary) == PAGE.count("\n### ")
    assert len(glossary) == len({term.anchor for term in glossary})
    forms = [form for term in glossary for form in term.forms]
    assert len(forms) == len(set(forms))
    # JupyterLab keeps a heading's capitals and punctuation in its anchor, and GitHub does not.
    assert [term.anchor for term in glossary if not re.fullmatch("[a-z0-9_-]+", term.anchor)] == []
    assert [term.anchor for term in glossary if re.search(r'["|$<*[]', term.tooltip)] == []


def test_every_entry_names_its_lesson():
    entries = PAGE.split("\n### ")[1:]
    assert [entry for entry in entries if not re.search(r"\[Lesson (\d\d)\]\(\S+/\1_", entry)] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_lesson_has_its_links(path):
    is_current = with_links(path) == path.read_text(encoding="utf-8")  # too long for a diff
    assert is_current, "run `python tools/link_glossary.py`, or `make refresh`"
