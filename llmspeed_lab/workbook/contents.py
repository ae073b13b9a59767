"""What a reader's copy holds: the notebooks at the top, and the manual under docs/."""

import json
from pathlib import Path
from typing import Any

from llmspeed_lab.exercises.catalogue import SOLUTIONS_SETTING

# pyproject.toml puts notebooks/ and docs/ here in a wheel. An editable install has the checkout's.
_IN_A_WHEEL = Path(__file__).with_name("shipped")
_ORIGINALS = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else Path(__file__).resolve().parents[2]
NO_SOLUTIONS = f"%env {SOLUTIONS_SETTING}=0"  # a student's lesson starts with this line


def contents(*, student: bool) -> dict[str, bytes]:
    """Each file by its path in the copy. Links are rewritten to suit that layout."""
    files = {}
    for path in sorted(_ORIGINALS.glob("notebooks/*.ipynb")):
        notebook = json.loads(_read(path).replace("](../docs/", "](docs/"))
        if student:
            _prepare_for_a_student(notebook)
        files[path.name] = json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"
    for path in sorted(_ORIGINALS.glob("docs/*.md")):
        files[f"docs/{path.name}"] = _read(path).replace("](../notebooks/", "](../")
    files["conftest.py"] = _read(_ORIGINALS / "notebooks" / "conftest.py")
    return {name: text.encode() for name, text in files.items()}


def _prepare_for_a_student(notebook: dict[str, Any]) -> None:
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    for cell in cells:
        cell.update(outputs=[], execution_count=None)
    # In the notebook itself, so that it still holds when a lesson is handed out alone.
    cells[0]["source"] = [f"{NO_SOLUTIONS}\n", *cells[0]["source"]]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
