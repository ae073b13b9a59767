"""Turns a compiler's output into one complaint that a reader can act on."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmspeed_lab.emulator.symbols import Place
from llmspeed_lab.jit.structs import CHECKS_HEADER, explain_mismatch

# "file:3:1: error: ...", "file(3): error: ...", "nvcc fatal   : ...", and the linker's complaint.
_COMPLAINT = re.compile(r"^.*(?:: (?:fatal )?error\b|\b(?:error|fatal) +:|undefined ).*$", re.M)
_PLACE = re.compile(r"(?P<file>(?:/|\binclude/)[^\n]*?\.(?:cuh?|h))[:(](?P<line>\d+)(?:\)|:\d+)?")
_FAILED_CHECK = re.compile(rf"(?:.*/)?{re.escape(CHECKS_HEADER)}[:(](\d+)")
_SHARED_NEEDED = re.compile(r"(?:\bSHARED_BYTES ?= ?|check_shared_bytes<)(\d+)")
_SHARED_LIMIT = re.compile(r"-DMAX_SHARED_BYTES=(\d+)")
_UNKNOWN_NAME = re.compile(r"not (?:been )?declared|undeclared|not name|unknown|No such|not found")
_CUDA_NAME = re.compile(
    r"""(?<![\w/]) (?: __\w+ | clock64
    | (?:cuda|atomic|tex|surf|cublas|curand|cudnn|nvtx) \w* (?:\.h|/[\w/.]+)?
    | (?:cooperative_groups|thrust|cub|cutlass) \b [\w/.]* )""",
    re.VERBOSE,
)


class ToolFailed(Exception):
    """With the tool's output."""


def first_error(
    output: str,
    flags: Sequence[str],
    *,
    emulated: bool = False,
    files: Mapping[str, str] | None = None,
) -> str:
    """The first complaint, at the `.cu` line that led to it, with that line underneath.

    `files` are the recipe's, whose checks of the parameter struct say what they ask for.
    """
    found = _COMPLAINT.search(output)
    if found is None:
        return output.strip().splitlines()[-1].strip()
    complaint = found[0].strip()
    if shortage := _shared_memory_shortage(complaint, output, flags):
        return shortage
    if files and CHECKS_HEADER in files and (check := _FAILED_CHECK.match(complaint)):
        return explain_mismatch(files[CHECKS_HEADER], int(check[1]))

    named = _PLACE.match(complaint)
    if named is None:
        return complaint
    place, message = _place_of(named), complaint[named.end() :].lstrip(": ")
    if emulated and _UNKNOWN_NAME.search(message) and (name := _CUDA_NAME.search(message)):
        message = (
            f"the emulator lacks {name[0]}, unless that is misspelt or not included ({message})"
        )
    # A fault inside a header's template comes with the line that used it.
    users = (_place_of(each) for each in _PLACE.finditer(output) if each["file"].endswith(".cu"))
    if place.file.suffix != ".cu" and (user := next(users, None)):
        place, message = user, f"in {place}: {message}"
    return f"{place}: {message}" + (f"\n  {place.code}" if place.code else "")


def _place_of(match: re.Match[str]) -> Place:
    return Place(Path(match["file"]), int(match["line"]))


def _shared_memory_shortage(complaint: str, output: str, flags: Sequence[str]) -> str | None:
    """The assertion in cuda/common/launch.cuh, with its numbers."""
    needed, limit = _SHARED_NEEDED.search(output), _SHARED_LIMIT.search(" ".join(flags))
    if not needed or not limit or "more shared memory" not in complaint:
        return None
    excess, most = int(needed[1]) - int(limit[1]), int(limit[1])
    return f"these tiles need {excess:,} bytes more shared memory than a block's {most:,}"
