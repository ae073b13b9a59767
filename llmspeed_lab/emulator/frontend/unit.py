"""A translation unit as the preprocessor leaves it, and the edits that are made to it.

An edit changes a token, or adds text beside one, and no line moves. The libraries' headers, the
emulator's among them, are passed on unread.
"""

import codecs
import functools
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from llmspeed_lab.emulator.frontend.code import Code
from llmspeed_lab.emulator.frontend.outline import Outline
from llmspeed_lab.emulator.frontend.tokens import Token, moved, tokenize

# Flag 1 enters a header, 2 returns from one, and 3 says that it is a library's.
LINE_MARKER = re.compile(
    r'^# (?P<line>\d+) "(?P<file>(?:[^"\\\n]|\\.)*+)"(?P<flags>(?: \d)*)$', re.MULTILINE
)
_EXECUTION_SPACE = re.compile(r"\b__(?:host|device)__\b")
# A stage's variants have most of their headers' text in common.
_tokenize_section = functools.lru_cache(maxsize=256)(tokenize)


class Refusal(Exception):
    """Of code that nvcc would not build, or that the emulator lacks. Worded like a compiler's."""


class Section(NamedTuple):
    """The text from one line marker to the next."""

    start: int  # of its marker
    end: int
    first_line_start: int
    line: int
    file: str  # as the marker spells it
    is_library: bool


def sections_of(text: str, without: Collection[str] = ()) -> Iterator[Section]:
    """`without` names headers that are left out, with all that they include."""
    markers = list(LINE_MARKER.finditer(text))
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    entered = [(False, False)]  # for each open file: is it a library's, and is it left out?
    for marker, end in zip(markers, ends, strict=False):
        line, file, flags = marker.groups()
        if "1" in flags:
            entered.append(("3" in flags, entered[-1][1] or file in without))
        elif "2" in flags and len(entered) > 1:
            entered.pop()
        is_library, is_left_out = entered[-1]
        stop = marker.end() + 1 if is_left_out else end
        yield Section(marker.start(), stop, marker.end() + 1, int(line), file, is_library)


def without_precompiled(text: str, headers: Collection[str]) -> str:
    """A library's functions, which are not read, serve both the host and the device."""
    pieces = []
    for section in sections_of(text, without=frozenset(headers)):
        piece = text[section.start : section.end]
        pieces.append(_EXECUTION_SPACE.sub("", piece) if section.is_library else piece)
    return "".join(pieces)


def unescape(escaped: str) -> str:
    """The text that stands between the quotes of a C string."""
    octets = codecs.decode(escaped.encode(errors="surrogateescape"), "unicode_escape", "replace")
    return octets.encode("latin-1", "replace").decode(errors="surrogateescape")


class Unit:
    def __init__(self, text: str) -> None:
        self.text = text
        self._sections = list(sections_of(text))
        self._starts = [section.start for section in self._sections]
        tokens: list[Token] = []
        for section in self._sections:
            if not section.is_library:
                start = section.first_line_start
                tokens += moved(_tokenize_section(text[start : section.end]), start)
        self.code = Code(tokens)
        self.outline = Outline(self.code)
        self._edited: dict[int, str] = {}
        self._last_found = (0, 0)  # an offset and its line
        self._positions: dict[str, list[int]] = defaultdict(list)
        for at, token in enumerate(self.code.texts):
            self._positions[token].append(at)

    def positions_of(self, *texts: str) -> list[int]:
        return sorted(at for text in texts for at in self._positions.get(text, ()))

    def count_of(self, text: str) -> int:
        return len(self._positions.get(text, ()))

    def place(self, at: int) -> tuple[str, int]:
        offset = self.code.tokens[at].start
        section = self._sections[bisect_right(self._starts, offset) - 1]
        start, line = section.first_line_start, section.line
        if start <= self._last_found[0] <= offset:  # or a long file's places take quadratic time
            start, line = self._last_found
        self._last_found = offset, line + self.text.count("\n", start, offset)
        return section.file, self._last_found[1]

    def marker(self, at: int) -> str:
        """Text after which the compiler takes itself to be on that token's line."""
        file, line = self.place(at)
        return f'\n# {line} "{file}"\n'

    def refusal(self, at: int, reason: str) -> Refusal:
        file, line = self.place(at)
        return Refusal(f"{unescape(file)}:{line}: error: {reason}")

    def replace(self, at: int, text: str) -> None:
        self._edited[at] = f" {text} "

    def remove(self, span: range) -> None:
        self._edited.update(dict.fromkeys(span, " "))

    def prepend(self, at: int, text: str) -> None:
        self._edited[at] = f" {text} {self._current(at)}"

    def append(self, at: int, text: str) -> None:
        self._edited[at] = f"{self._current(at)} {text} "

    def spell(self, span: range) -> str:
        """On one line, with the edits so far."""
        tokens = self.code.tokens
        return "".join(
            " " * (at > span.start and tokens[at - 1].end < tokens[at].start) + self._current(at)
            for at in span
        )

    def edited_text(self) -> str:
        pieces, position, edited = list[str](), 0, self._edited
        for at in sorted(edited):
            if at < self.code.length:
                _, old, start = self.code.tokens[at]
                pieces += self.text[position:start], edited[at], "\n" * old.count("\n")
                position = start + len(old)
        return "".join([*pieces, self.text[position:]])

    def _current(self, at: int) -> str:
        return self._edited.get(at, self.code.texts[at])
