"""Takes the starter and the solution out of one file, in which their differences are marked.

The marks are `#ifdef STARTER` and `#ifndef STARTER`, each with an optional `#else` and an `#endif`.
So both versions are code that an editor colours and formats, and the file compiles as the solution.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from llmspeed_lab.errors import InputError

_CONDITIONAL = re.compile(r"\s*#\s*(if\w*|el\w+|endif)\s*(.*?)\s*(?://.*|/\*.*)?$")


class Versions(NamedTuple):
    starter: str
    solution: str


def split_versions(marked: str) -> Versions:
    lines = list(_lines_by_version(marked))
    starter, solution = (
        "".join(line for line, only in lines if only in (None, version))
        for version in Versions._fields
    )
    if starter.split() == solution.split():
        raise InputError(
            "the starter would be the solution: put the answer between `#ifndef STARTER` and "
            "`#endif`"
        )
    return Versions(starter, solution)


def _lines_by_version(marked: str) -> Iterator[tuple[str, str | None]]:
    """Each line that is no mark, with the one version that has it, or None if both do.

    What looks like a mistyped mark is refused, since it could leave the answer in the starter.
    """
    branches: list[str] = []  # of the open region: this one, and the one that #else would begin
    opened = depth = 0  # the region's first line, and the ordinary conditionals open within it
    for number, line in enumerate(marked.splitlines(keepends=True), start=1):
        directive = _CONDITIONAL.match(line)
        word, condition = directive.groups() if directive else ("", "")
        ends_branch = bool(branches) and depth == 0 and word.startswith(("el", "endif"))

        if not branches and word in ("ifdef", "ifndef") and condition == "STARTER":
            branches = ["starter", "solution"] if word == "ifdef" else ["solution", "starter"]
            opened = number
        elif ends_branch and word == "else" and len(branches) == 2:
            del branches[0]
        elif ends_branch and word == "endif":
            branches = []
        elif ends_branch or re.search(r"\bSTARTER\b", condition, re.IGNORECASE):
            raise InputError(
                f"line {number} is `{line.strip()}`, but a region has `#ifdef STARTER` or `#ifndef "
                "STARTER`, at most one `#else`, and `#endif`, and no other region within it"
            )
        else:
            if branches:
                depth += word.startswith("if") - (word == "endif")
            yield line, branches[0] if branches else None
    if branches:
        raise InputError(f"the region that begins on line {opened} has no #endif")
