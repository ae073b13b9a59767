"""After Run All, a reader can run any cell of a lesson again, and it says what it said before."""

import copy
import dis
import inspect
from collections import Counter

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from tests.support import ROOT

each_lesson = pytest.mark.parametrize(
    "lesson", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
# The names and the random numbers go back. What a cell changed in place stays changed.
REMEMBER = "import torch; _random = torch.get_rng_state(); _names = dict(globals())"
RESTORE = "globals().update(_names); torch.set_rng_state(_random)"


@pytest.fixture(autouse=True)
def leave_the_controls_to_nbval(monkeypatch):
    monkeypatch.delenv("LLMSPEED_LAB_DRIVE_CONTROLS")


def code_cells(lesson):
    return [cell for cell in nbformat.read(lesson, as_version=4).cells if cell.cell_type == "code"]


def text_of(cell):
    """What nbval compares: printed text and plain values. An error is one line of it."""
    return [
        f"{output.ename}: {output.evalue}"
        if output.output_type == "error"
        else output.get("text") or output.data.get("text/plain")
        for output in cell.outputs
    ]


def changes_on_replay(cells, folder):
    """By its source, each cell whose text changes: its text in Run All, and when run again."""
    again = copy.deepcopy(cells)
    script = [*cells, new_code_cell(REMEMBER)]
    for cell in again:
        cell.metadata.tags = ["raises-exception"]  # go on, and find the rest
        script += [new_code_cell(RESTORE), cell]
    notebook = new_notebook()
    notebook.cells = script
    NotebookClient(notebook, timeout=600, coalesce_streams=True).execute(cwd=folder)
    return {
        first.source: (text_of(first), text_of(second))
        for first, second in zip(cells, again, strict=True)
        if text_of(first) != text_of(second)
    }


def names_of(code):
    """Those that it binds, and those that it needs from another cell."""
    bound, needed, in_functions = set(), set(), set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            bound.add(step.argval)
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in bound:
            needed.add(step.argval)
        elif inspect.iscode(step.argval):
            inner = names_of(step.argval)[1]
            # A function may be called from a later cell, but a comprehension or lambda runs here.
            in_functions |= inner - bound if step.argval.co_name.startswith("<") else inner
    return bound, needed | in_functions


def ambiguous_names(sources):
    """Those whose value, where a cell needs it, depends on which cell ran last."""
    found = [names_of(compile(s, "cell", "exec")) for s in sources if not s.startswith("%")]
    bindings = Counter(name for bound, _ in found for name in bound)
    return {name for _, needed in found for name in needed if bindings[name] > 1}


@pytest.mark.full
@each_lesson
def test_every_cell_can_be_run_again(lesson):
    assert changes_on_replay(code_cells(lesson), lesson.parent) == {}


@each_lesson
def test_a_name_that_cells_share_is_bound_in_only_one(lesson):
    """So that running an early cell again cannot spoil a later one either."""
    assert ambiguous_names(cell.source for cell in code_cells(lesson)) == set()


@pytest.mark.slow
def test_a_replay_finds_a_reused_name_a_change_in_place_and_a_missing_seed(tmp_path):
    draw = "torch.randint(100, ()).item()"
    sources = ["w = 'ab'", "len(w)", "w = 3", "seen = []", "print(len(seen))", "seen.append(1)"]
    sources += ["import torch; _ = torch.manual_seed(0)", draw]
    assert changes_on_replay([*map(new_code_cell, sources)], tmp_path) == {
        "len(w)": (["2"], ["TypeError: object of type 'int' has no len()"]),
        "print(len(seen))": (["0\n"], ["1\n"]),
        draw: (["44"], ["39"]),
    }


def test_a_name_is_ambiguous_only_if_it_is_needed_across_cells():
    own = ["x = 1\nprint([x for _ in 'ab'])", "x = 2\nprint(x)"]
    assert ambiguous_names(own) == set()
    assert ambiguous_names([*own, "print(x)"]) == {"x"}
    assert ambiguous_names([*own, "x = 3\ndef later(): return x"]) == {"x"}


@each_lesson
def test_a_lesson_says_what_to_do_about_a_magic_that_is_not_found(lesson):
    """Colab and VS Code start kernels that know none until the first cell has run."""
    cells = nbformat.read(lesson, as_version=4).cells
    prose = "".join(cell.source for cell in cells if cell.cell_type == "markdown")
    magics = {cell.source.split()[0] for cell in cells if cell.source.startswith("%%")}
    assert [magic for magic in magics if f"If `{magic}` is not found, run" not in prose] == []
