"""Finds the source line behind an address in an emulated kernel's library."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from llmspeed_lab.saved_text import as_text


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file.name}:{self.line}"

    @property
    def code(self) -> str:
        """The text of that line, if it can be read."""
        try:
            lines = as_text(self.file.read_bytes()).split("\n")
        except OSError:
            return ""
        return "".join(lines[self.line - 1 : self.line]).strip()


UNKNOWN_PLACE = Place(Path("unknown"), 0)
_SHARED_FOLDERS = ("common", "hopper")  # of cuda/: what every kernel calls


class Symbols:
    """Looks up offsets into one library, and remembers the answers."""

    def __init__(self, library: Path) -> None:
        self._library = library
        self._inlined_places: dict[int, list[Place]] = {}

    def places(self, call_chains: Sequence[Sequence[int]]) -> list[Place]:
        """For each chain of calls, innermost first, its innermost line in a `.cu` file.

        A kernel that is defined in a header has none, and gets a line of its own headers.
        """
        self._look_up({offset for chain in call_chains for offset in chain})
        chains = (
            (place for offset in chain for place in self._inlined_places.get(offset, ()))
            for chain in call_chains
        )
        return [_first_in_kernel(chain) for chain in chains]

    def _look_up(self, offsets: set[int]) -> None:
        missing = [hex(offset) for offset in offsets - self._inlined_places.keys()]
        tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
        if not missing or tool is None:  # the counts hold without their lines
            return
        report = subprocess.run(
            [tool, "-a", "-i", "-e", str(self._library)],
            input="\n".join(missing),
            capture_output=True,
            text=True,
            check=False,
        ).stdout
        places: list[Place] = []
        for line in report.splitlines():
            if re.fullmatch(r"0x[0-9a-f]+", line):
                places = self._inlined_places[int(line, 16)] = []
            elif found := re.match(r"(.+):(\d+)", line):
                places.append(Place(Path(found[1]), int(found[2])))


def _first_in_kernel(places: Iterable[Place]) -> Place:
    in_header = UNKNOWN_PLACE
    for place in places:
        if place.file.suffix == ".cu":
            return place
        is_own = place.file.suffix == ".cuh" and place.file.parent.name not in _SHARED_FOLDERS
        if is_own and in_header is UNKNOWN_PLACE:
            in_header = place
    return in_header
