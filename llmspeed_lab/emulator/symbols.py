"""Finds the source line behind an address in an emulated kernel's library."""

import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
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
DEBUG_SUFFIX = ".dwarf"  # on a Mac, of the file beside a library that has its line numbers
_PAST_ANY_CODE = 1 << 40
_ADDR2LINE_PLACE = re.compile(r"(.+):(\d+)")
_ATOS_PLACE = re.compile(r".* \(in [^)]+\) \((.+):(\d+)\)")


class Symbols:
    """Looks up offsets into one library, and remembers the answers."""

    def __init__(self, library: Callable[[], Path]) -> None:
        """`library` is asked for the file each time, since the cache may have been cleared."""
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
        missing = offsets - self._inlined_places.keys()
        if not missing:
            return
        library = self._library()
        if (debug_file := library.with_suffix(DEBUG_SUFFIX)).exists():
            # atos repeats only an address that it cannot find, so such a one heads each answer.
            asked = [each for offset in missing for each in (_PAST_ANY_CODE + offset, offset)]
            report = _run("atos", ["-i", "-fullPath", "-o", str(debug_file)], asked)
            pattern = _ATOS_PLACE
        else:
            report = _run("addr2line", ["-a", "-i", "-e", str(library)], missing)
            pattern = _ADDR2LINE_PLACE
        places: list[Place] = []
        for line in report.splitlines():
            if address := re.match(r"0x[0-9a-f]+\b", line):
                places = self._inlined_places[int(address[0], 16) % _PAST_ANY_CODE] = []
            elif found := pattern.match(line):
                places.append(Place(Path(found[1]), int(found[2])))


def _run(tool: str, options: list[str], addresses: Iterable[int]) -> str:
    program = shutil.which(tool) or shutil.which(f"llvm-{tool}")
    if program is None:  # the counts hold without their lines
        return ""
    asked = "".join(f"{address:#x}\n" for address in addresses)
    return subprocess.run(
        [program, *options], input=asked, capture_output=True, text=True, check=False
    ).stdout


def _first_in_kernel(chain: Iterable[Place]) -> Place:
    places = list(chain)

    def is_own_header(file: Path) -> bool:
        """Any other name than `.cuh` could be a library's, unless it lies beside the kernel."""
        is_own = file.suffix == ".cuh" or file.parent == places[-1].file.parent
        return is_own and file.parent.name not in _SHARED_FOLDERS

    in_source = (place for place in places if place.file.suffix == ".cu")
    in_header = (place for place in places if is_own_header(place.file))
    return next(in_source, None) or next(in_header, UNKNOWN_PLACE)
