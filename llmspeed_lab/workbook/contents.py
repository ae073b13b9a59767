"""What a reader's copy holds: the notebooks at the top, and the manual under docs/."""

import json
from pathlib import Path

from llmspeed_lab.exercises.catalogue import SOLUTIONS_SETTING
from llmspeed_lab.workbook import colab
from llmspeed_lab.workbook.address import Address

# pyproject.toml puts notebooks/ and docs/ here in a wheel. An editable install has the checkout's.
_IN_A_WHEEL = Path(__file__).with_name("shipped")
_ORIGINALS = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).resolve().parents[2]
NO_SOLUTIONS = f"%env {SOLUTIONS_SETTING}=0"  # a student's lesson starts with this line


def contents(address: Address | None, *, student: bool) -> dict[str, bytes]:
    """Each file by its path in the copy. Links are rewritten to suit that layout."""
    files = {}
    for path in sorted(_ORIGINALS.glob("notebooks/*.ipynb")):
        notebook = json.loads(_read(path).replace("](../docs/", "](docs/"))
        if address:
            _prepare_for_colab(notebook, path.name, address)
        if student:
            _prepare_for_a_student(notebook)
        files[path.name] = json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
    for path in sorted(_ORIGINALS.glob("docs/*.md")):
        files[f"docs/{path.name}"] = _read(path).replace("](../notebooks/", "](../")
    files["conftest.py"] = _read(_ORIGINALS / "notebooks" / "conftest.py")
    return {name: text.encode() for name, text in files.items()}


def _prepare_for_colab(notebook: colab.Notebook, name: str, address: Address) -> None:
    link = colab.colab_link(address, name)
    if link and not colab.installs_itself(notebook):  # nor will the original, to which it leads
        link += f", and there run `{address.install_command}` first."
    colab.set_link(notebook, link)
    colab.install_from(address, notebook)
    colab.link_glossary_online(address, notebook)


def _prepare_for_a_student(notebook: colab.Notebook) -> None:
    colab.set_link(notebook, None)  # the original has its outputs, and offers solutions
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for cell in cells:
        cell.update(outputs=[], execution_count=None)
    # In the notebook itself, so that it still holds when a lesson is handed out alone.
    cells[0]["source"] = [f"{NO_SOLUTIONS}\n", *cells[0]["source"]]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
