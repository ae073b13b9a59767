"""Takes the answers out of a reader's notebook. Nothing else in it is run, or believed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmspeed_lab.errors import InputError

MAX_NOTEBOOK_BYTES = 100 * 2**20
_ANSWER = re.compile(r"\s*%%exercise\b[ \t]*(?P<stage>\S*)[^\n]*(?P<cuda>\n.*|$)", re.DOTALL)


@dataclass(frozen=True)
class Notebook:
    title: str  # the first line of its text
    # The CUDA of the `%%exercise` cells for each stage, in order. An answer starts with the magic's
    # line break, so that its lines count as the cell's do.
    answers: dict[str, list[str]]


def read_notebook(path: Path) -> Notebook:
    try:
        if not path.is_file():
            raise InputError("it is not a file")
        if path.stat().st_size > MAX_NOTEBOOK_BYTES:
            raise InputError(f"it is over {MAX_NOTEBOOK_BYTES >> 20} MiB")
        return parse_notebook(path.read_bytes())
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from None


def parse_notebook(content: bytes) -> Notebook:
    try:
        cells = _cells(json.loads(content))  # bytes, so that it detects the encoding
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError("it is not a Jupyter notebook") from None
    answers: dict[str, list[str]] = {}
    for kind, source in cells:
        if kind == "code" and (answer := _ANSWER.match(source)):
            answers.setdefault(answer["stage"], []).append(answer["cuda"])
    text = next((source for kind, source in cells if kind != "code"), "")
    return Notebook(text.partition("\n")[0].strip("# \r"), answers)


def _cells(notebook: Any) -> list[tuple[str, str]]:
    """Each one's type and source. Version 3 of the format has other names for the same things."""
    sheets = notebook.get("worksheets", [notebook])
    cells = (cell for sheet in sheets for cell in sheet["cells"])
    return [
        (cell["cell_type"], "".join(cell["input" if "input" in cell else "source"]))
        for cell in cells
    ]
