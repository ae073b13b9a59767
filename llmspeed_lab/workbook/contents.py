"""What a reader's copy holds: the notebooks at the top, and the manual under docs/."""

import json
from collections.abc import Sequence
from pathlib import Path

from llmspeed_lab.exercises.catalogue import SOLUTIONS_SETTING
from llmspeed_lab.workbook import colab
from llmspeed_lab.workbook.address import Address
from llmspeed_lab.workbook.selection import without_dead_links

# pyproject.toml puts notebooks/ and docs/ here in a wheel. An editable install has the checkout's.
_IN_A_WHEEL = Path(__file__).with_name("shipped")
_ORIGINALS = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).resolve().parents[2]
NO_SOLUTIONS = f"%env {SOLUTIONS_SETTING}=0"  # a student's lesson starts with this line


def lesson_files() -> dict[str, Path]:
    """The originals by their names, in order."""
    return {path.name: path for path in sorted(_ORIGINALS.glob("notebooks/*.ipynb"))}


def contents(address: Address | None, *, student: bool, lessons: Sequence[str]) -> dict[str, bytes]:
    """Each file by its path in a copy with these lessons. Links are rewritten to suit that."""
    files, originals = {}, lesson_files()
    for name in lessons:
        notebook = json.loads(_read(originals[name]).replace("](../docs/", "](docs/"))
        for cell in (cell for cell in notebook["cells"] if cell["cell_type"] == "markdown"):
            cell["source"] = without_dead_links("".join(cell["source"]), lessons).splitlines(True)
        if address:
            _prepare_for_colab(notebook, name, address)
        if student:
            prepare_for_a_student(notebook)
        files[name] = as_file(notebook)
    for path in sorted(_ORIGINALS.glob("docs/*.md")):
        page = _read(path).replace("](../notebooks/", "](../")
        files[f"docs/{path.name}"] = without_dead_links(page, lessons)
    files["conftest.py"] = _read(_ORIGINALS / "notebooks" / "conftest.py")
    return {name: text.encode() for name, text in files.items()}


def _prepare_for_colab(notebook: colab.Notebook, name: str, address: Address) -> None:
    link = colab.colab_link(address, name)
    if link and not colab.installs_itself(notebook):  # nor will the original, to which it leads
        link += f", and there run `{address.install_command}` first."
    colab.set_link(notebook, link)
    colab.install_from(address, notebook)
    colab.link_glossary_online(address, notebook)


def prepare_for_a_student(notebook: colab.Notebook) -> None:
    colab.set_link(notebook, None)  # the original has its outputs, and offers solutions
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for cell in cells:
        cell.update(outputs=[], execution_count=None)
    # In the notebook itself, so that it still holds when a lesson is handed out alone.
    cells[0]["source"] = [f"{NO_SOLUTIONS}\n", *cells[0]["source"]]


def as_file(notebook: colab.Notebook) -> str:
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
