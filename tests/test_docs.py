"""The docs and the committed notebooks say what is true, and open well."""

import ast
import json
import re
import shlex
from dataclasses import replace

import pytest
import typer

import llmspeed_lab as lab
from llmspeed_lab.bench import suites
from llmspeed_lab.bench.experiments import all_experiments
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.cli import app
from llmspeed_lab.core.registry import families
from llmspeed_lab.saving import WIDGET_VIEW
from llmspeed_lab.widgets.pictures import all_pictures
from tests.support import ROOT
from tools import refresh_docs

PAGES = refresh_docs.PAGES
GPU_EXAMPLE = "# Needs a GPU."
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def cells_of(path, kind):
    return [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == kind]


def prose_of(path):
    if path.suffix == ".md":
        return path.read_text()
    return "\n".join("".join(cell["source"]) for cell in cells_of(path, "markdown"))


@each([page for page in PAGES if "<!-- table:" in page.read_text()])
def test_tables_match_the_record(path):
    assert refresh_docs.refreshed(path.read_text()) == path.read_text(), "run `make refresh`"


def test_every_table_fills_once_there_is_a_record(monkeypatch):
    times = {peer: 3.0 for family in families() for peer in family.peers}
    model = replace(recorded().measurements[0], ms=2.0, peer_ms=times, tunables={})
    races = suites.everything().items()
    rows = [replace(model, case=case, stage=c.name) for case, field in races for c in field]
    numbers = {name: {"a case": 1.5} for name in all_experiments()} | recorded().experiments
    full = replace(recorded(), measurements=rows, experiments=numbers)
    monkeypatch.setattr(refresh_docs, "recorded", lambda: full)
    page = refresh_docs.refreshed((ROOT / "docs/performance.md").read_text())
    assert refresh_docs.NO_RECORD not in page
    assert "| Geometric mean |  | 1.50× | 1.50× |" in refresh_docs.table("groups")


def examples_in(path, language):
    return re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.DOTALL)


def run_in_order(examples):
    names = {}
    for example in examples:
        exec(example, names)
    assert "lab" in names


@each([page for page in PAGES if examples_in(page, "python")])
def test_examples_run(path):
    run_in_order(code for code in examples_in(path, "python") if not code.startswith(GPU_EXAMPLE))


@pytest.mark.gpu
@each([page for page in PAGES if f"```python\n{GPU_EXAMPLE}" in page.read_text()])
def test_gpu_examples_run(path):
    run_in_order(examples_in(path, "python"))


def test_example_commands_and_their_options_exist():
    scripts = "".join(script for page in PAGES for script in examples_in(page, "sh"))
    lines = re.findall(r"^\S*llmspeed-lab (.*)", scripts.replace("\\\n", ""), re.MULTILINE)
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if re.match(r"--\w", word)} <= options, line


def test_everything_public_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    commands = (ROOT / "docs/cli.md").read_text()
    missing = [name for name in lab.__all__ if f"lab.{name}" not in manual]
    missing += [name for name in lab.widgets.__all__ if not re.search(rf"[`.]{name}\(", manual)]
    missing += [name for name in typer.main.get_command(app).commands if f"`{name}" not in commands]
    assert missing == []


def test_troubleshooting_quotes_real_messages():
    sources = [path.read_text() for path in ROOT.glob("llmspeed_lab/**/*.py")]
    sources += [(ROOT / "tools/install_torch.py").read_text()]
    sources += ["".join(cells_of(NOTEBOOKS[0], "code")[0]["source"])]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant)]
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            texts.append(
                "".join(p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
            )
    messages = "\n".join(text for text in texts if isinstance(text, str))
    cells = re.findall(r"^\| (`[^|]+`) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = re.findall("`([^`]+)`", "".join(cells))
    assert quotes
    assert [quote for quote in quotes if quote not in messages] == []


def anchors_of(path):
    headings = re.findall(r"^#+ (.+)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES + NOTEBOOKS)
def test_links_lead_somewhere(path):
    prose = re.sub(r"(?s)(`+).*?\1", "", prose_of(path))  # in code, kernel[1, 32](x) is no link
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = path.parent / (name or path.name)
        assert target.exists()
        assert not anchor or target.suffix != ".md" or anchor in anchors_of(target), anchor


@each(NOTEBOOKS)
def test_a_notebook_is_committed_as_run(path):
    """nbval compares nothing in a cell that was never executed."""
    counts = [cell["execution_count"] for cell in cells_of(path, "code")]
    assert counts == list(range(1, len(counts) + 1))
    assert WIDGET_VIEW not in path.read_text()


@each(NOTEBOOKS)
def test_a_lesson_uses_only_the_public_api(path):
    """A reader's copy has to go on working with later releases."""
    code = "\n".join("".join(cell["source"]) for cell in cells_of(path, "code"))
    assert not re.findall(r"(?:from|import) llmspeed_lab\.\w+", code)
    assert set(re.findall(r"\blab\.(\w+)", code)) <= {"widgets", *lab.__all__}
    assert set(re.findall(r"\blab\.widgets\.(\w+)", code)) <= set(lab.widgets.__all__)


def test_every_picture_is_in_a_lesson():
    cells = (cell for path in NOTEBOOKS for cell in cells_of(path, "code"))
    code = "".join(line for cell in cells for line in cell["source"])
    assert set(re.findall(r'picture\("([^"]+)"', code)) == set(all_pictures())
