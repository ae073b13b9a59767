"""Reads a source file, and every header that it may include, at one moment.

Those texts are both what names a build and what is compiled, so an edit cannot slip in between.
Which of them count, and how often, is left to the preprocessor.
"""

import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from llmspeed_lab.emulator.frontend.tokens import Token, inside_directive, tokenize
from llmspeed_lab.errors import BuildError
from llmspeed_lab.jit.cache import restore_sources
from llmspeed_lab.saved_text import as_text

Stamp = tuple[int, int, int] | None

_digests: dict[Path, tuple["Snapshot", str]] = {}


class _Mention(NamedTuple):
    """A header's name, with its quotes or angle brackets, in a directive."""

    spelt: str
    start: int
    is_included: bool  # and not just asked for, by __has_include


@dataclass(frozen=True)
class Snapshot:
    texts: dict[Path, str]  # the source's comes first
    headers: dict[Path, dict[str, Path]]  # what each file means by a name
    stamps: dict[Path, Stamp]  # also of where a header was looked for in vain

    def copies(self, name: str) -> dict[str, str]:
        """Files for a build's folder, the source as `name`. Messages name the real ones."""
        names = {path: f"header-{number}.h" for number, path in enumerate(self.texts)}
        names[next(iter(self.texts))] = name
        files = {}
        for path, text in self.texts.items():
            copies = {spelt: names[header] for spelt, header in self.headers[path].items()}
            line = f"#line 1 {json.dumps(str(path), ensure_ascii=False)}"
            files[names[path]] = f"{line}\n{_with_names(text, copies)}\n"
        return files

    @property
    def library_headers(self) -> set[str]:
        """The names that it leaves for the compiler to find."""
        return {
            mention.spelt[1:-1]
            for path, text in self.texts.items()
            for mention in _mentions(text)
            if mention.is_included and mention.spelt not in self.headers[path]
        }

    def digest(self, extra: str = "") -> str:
        """Of the code and `extra`. Comments, layout and paths do not count."""
        code = "".join(self._code(next(iter(self.texts)), seen=set()))
        return hashlib.sha256((code + extra).encode()).hexdigest()[:12]

    def is_current(self) -> bool:
        return all(stamp_of(path) == stamp for path, stamp in self.stamps.items())

    def _code(self, path: Path, seen: set[Path]) -> Iterator[str]:
        seen.add(path)
        included = {"#include" + "".join(n.split()): each for n, each in self.headers[path].items()}
        for piece in _pieces(self.texts[path]):
            if (header := included.get(piece)) is None:
                yield piece
            elif header not in seen:
                yield from self._code(header, seen)


def take_snapshot(
    source: Path, include: Sequence[Path] = (), stand_ins: Sequence[tuple[str, Path]] = ()
) -> Snapshot:
    """A header in quotes is looked for beside the file that names it, and any in `include`."""
    restore_sources(source.parent)
    snapshot, unread = Snapshot({}, {}, {}), [source.resolve()]
    while unread:
        if (path := unread.pop()) in snapshot.texts:
            continue
        snapshot.stamps[path] = stamp_of(path)
        snapshot.texts[path] = read_source(path)
        snapshot.headers[path] = _find_headers(
            snapshot.texts[path], [path.parent], include, snapshot.stamps
        )
        snapshot.headers[path] |= _stand_ins_in(snapshot.texts[path], dict(stand_ins))
        unread += reversed(snapshot.headers[path].values())
    return snapshot


def current_digest(source: Path) -> str:
    """That of a snapshot taken now. Panels ask often, to know whether a figure is stale."""
    if source not in _digests or not _digests[source][0].is_current():
        snapshot = take_snapshot(source)
        _digests[source] = snapshot, snapshot.digest()
    return _digests[source][1]


def with_full_paths(text: str, folders: Sequence[Path]) -> str:
    """For a text that has no folder of its own: its headers in quotes are those in `folders`."""
    found = _find_headers(text, folders, (), {})
    return _with_names(text, {spelt: str(path) for spelt, path in found.items()})


def read_source(path: Path) -> str:
    try:
        return as_text(path.read_bytes())
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}") from None


def write_sources(files: Mapping[str, str], folder: Path) -> None:
    for parent in {os.path.dirname(name) for name in files}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode(errors="surrogateescape"))


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _find_headers(
    text: str, beside: Sequence[Path], include: Sequence[Path], tried: dict[Path, Stamp]
) -> dict[str, Path]:
    found = {}
    for spelt in dict.fromkeys(mention.spelt for mention in _mentions(text)):
        for folder in [*beside, *include] if spelt[0] == '"' else include:
            candidate = folder / spelt[1:-1]
            restore_sources(candidate.parent)
            tried.setdefault(candidate, stamp_of(candidate))
            if os.path.isfile(candidate):
                found[spelt] = candidate.resolve()
                break
    return found


def _stand_ins_in(text: str, stand_ins: Mapping[str, Path]) -> dict[str, Path]:
    names = (mention.spelt for mention in _mentions(text))
    return {spelt: stand_ins[spelt[1:-1]] for spelt in names if spelt[1:-1] in stand_ins}


def _with_names(text: str, names: Mapping[str, str]) -> str:
    pieces, position = [], 0
    for mention in _mentions(text):
        if mention.spelt in names:
            pieces += [text[position : mention.start], f'"{names[mention.spelt]}"']
            position = mention.start + len(mention.spelt)
    return "".join([*pieces, text[position:]])


@functools.lru_cache(maxsize=512)
def _mentions(text: str) -> list[_Mention]:
    directives = [each for each in map(inside_directive, _directives(text)) if len(each) > 1]
    # As in `#define KERNEL "tiled.cuh"`, and then `#include KERNEL`.
    macros = {tokens[1].text for tokens in directives if tokens[0].text == "include"}
    mentions = []
    for tokens in directives:
        kind, firsts = tokens[0].text, []
        if kind == "include":
            firsts = tokens[1:2]
        elif kind == "define" and tokens[1].text in macros:
            firsts = tokens[2:3]
        elif kind in ("if", "elif"):
            firsts = [
                b for a, b in zip(tokens, tokens[2:], strict=False) if a.text == "__has_include"
            ]
        for first in firsts:
            if len(spelt := _header_name(text, first)) > 2:
                mentions.append(_Mention(spelt, first.start, kind not in ("if", "elif")))
    return mentions


def _directives(text: str) -> Iterator[Token]:
    """A `#` within a line starts none."""
    end = 0
    for token in tokenize(text):
        if token.kind == "directive" and (not end or "\n" in text[end : token.start]):
            yield token
        end = token.end


def _header_name(text: str, first: Token) -> str:
    if first.text == "<":
        name, closing, _ = text[first.start : first.start + 256].partition(">")
        return name + closing if closing else ""
    return text[first.start : first.end] if first.text[0] == first.text[-1] == '"' else ""


@functools.lru_cache(maxsize=512)
def _pieces(text: str) -> list[str]:
    """Its tokens and directives, without comments or space."""
    pieces = []
    for token in tokenize(text):
        if token.kind == "directive":
            inner = tokenize(token.text[1:].replace("#", "\0").replace("\\\n", "\\ "))
            pieces.append("#" + "".join(each.text for each in inner).replace("\0", "#"))
        else:
            pieces.append(token.text)
    return ["".join(piece.split()) for piece in pieces if piece != "#pragmaonce"]
