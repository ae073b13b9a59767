"""A part of the workbook: which lessons it has, and its links to those that it lacks."""

import re
from collections.abc import Collection, Sequence

from llmspeed_lab.errors import InputError

_RANGE = re.compile(r"([0-9]{1,3})(?:-([0-9]{1,3}))?")
_LINK_TO_A_LESSON = re.compile(
    r"\[(?P<text>(?:[^][]|\[[^][]*\])*)\]\((?:\.\./)?(?P<file>\w+\.ipynb)(?:#[^)\s]*)?\)"
)


def select(numbers: str, files: Sequence[str]) -> list[str]:
    """Those of the lessons' files that a text like "02-13,20-22" names. A range may have gaps."""
    chosen = set()
    for part in re.split(r"[,\s]+", re.sub(r"\s*[-–]\s*", "-", numbers).strip(", ")):
        if not (bounds := _RANGE.fullmatch(part)):
            raise InputError(f"--lessons has {part!r}, but takes numbers, as in 02-13,20-22,80")
        first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        if not (found := [file for file in files if first <= int(file[:2]) <= last]):
            known = ", ".join(file[:2] for file in files)
            raise InputError(f"--lessons has {part}, which names no lesson; there are {known}")
        chosen.update(found)
    return sorted(chosen)


def without_dead_links(markdown: str, present: Collection[str]) -> str:
    """A link to any other lesson becomes its text."""
    return _LINK_TO_A_LESSON.sub(
        lambda link: link[0] if link["file"] in present else link["text"], markdown
    )
