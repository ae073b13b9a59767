"""Reads a source file and the headers that it includes into one text.

That text is both what is hashed and what is compiled, so an edit cannot slip in between.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from llmspeed_lab.errors import BuildError
from llmspeed_lab.jit.cache import restore_sources
from llmspeed_lab.saved_text import as_text

_LOCAL_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
_END_OF_BRANCH = re.compile(r"\s*#\s*(?:else|elif\w*|endif)\b[^\\]*$")
_NOT_CODE = re.compile(r"^#line .*|//.*|/\*(?s:.*?)(?:\*/|\Z)|\s", re.MULTILINE)

Stamp = tuple[int, int, int] | None


@dataclass(frozen=True)
class Snapshot:
    text: str  # with #line directives, so that messages name the real files
    stamps: dict[Path, Stamp]

    def digest(self, extra: str = "") -> str:
        """Of the code and `extra`. Comments, layout and paths do not count."""
        return hashlib.sha256((_NOT_CODE.sub("", self.text) + extra).encode()).hexdigest()[:12]

    def is_current(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self.stamps.items())


def take_snapshot(source: Path) -> Snapshot:
    """Each header in quotes is pasted in once, where it is first included."""
    restore_sources(source.parent)
    stamps: dict[Path, Stamp] = {}

    def expand(path: Path) -> list[str]:
        stamps[path] = _stamp(path)
        name = json.dumps(str(path), ensure_ascii=False)
        lines = [f"#line 1 {name}"]
        for number, line in enumerate(read_source(path).split("\n"), start=1):
            include = _LOCAL_INCLUDE.match(line)
            header = (path.parent / include[1]).resolve() if include else None
            if header is None or not header.is_file():  # the compiler reports a missing one
                lines.append("" if _PRAGMA_ONCE.match(line) else line)
                if _END_OF_BRANCH.match(line):  # a branch that is left out takes its #line along
                    lines.append(f"#line {number + 1} {name}")
            else:
                lines += [] if header in stamps else expand(header)
                lines.append(f"#line {number + 1} {name}")
        return lines

    return Snapshot("\n".join(expand(source.resolve())) + "\n", stamps)


def read_source(path: Path) -> str:
    try:
        return as_text(path.read_bytes())
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}") from None


def write_sources(files: dict[str, str], folder: Path) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", errors="surrogateescape")


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
