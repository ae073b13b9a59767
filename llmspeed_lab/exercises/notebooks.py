"""Takes the answers out of a reader's notebook. Nothing else in it is run, or believed."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llmspeed_lab.errors import InputError

MAX_NOTEBOOK_BYTES = 100 * 2**20
_ANSWER = re.compile(r"\s*%%exercise\b(?P<line>[^\n]*)(?P<cuda>\n.*|$)", re.DOTALL)
_OPTION = re.compile(r"(?<!\S)--as(?: |=)\S*")
_MOST_LINE_CHARACTERS = 500


@dataclass(frozen=True)
class Notebook:
    title: str  # the first line of its text
    # For each `%%exercise` cell in order, the name that it gives and its CUDA. That starts with the
    # magic's line break, so that its lines count as the cell's do.
    answers: list[tuple[str, str]]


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
    matches = (_ANSWER.match(source) for kind, source in cells if kind == "code")
    answers = [(_name_in(each["line"]), each["cuda"]) for each in matches if each]
    text = next((source for kind, source in cells if kind != "code"), "")
    return Notebook(text.partition("\n")[0].strip("# \r"), answers)


def _name_in(line: str) -> str:
    """As the magic reads it, or else the first word: a slip there should not cost the answer."""
    line = _OPTION.sub("", " ".join(line[:_MOST_LINE_CHARACTERS].split()))
    try:
        words = shlex.split(line)
    except ValueError:
        words = line.split()
    return words[0] if words else ""


def _cells(notebook: Any) -> list[tuple[str, str]]:
    """Each one's type and source. Version 3 of the format has other names for the same things."""
    sheets = notebook.get("worksheets", [notebook])
    cells = (cell for sheet in sheets for cell in sheet["cells"])
    return [
        (cell["cell_type"], "".join(cell["input" if "input" in cell else "source"]))
        for cell in cells
    ]
