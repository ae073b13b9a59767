"""Cuts the text of an `asm` statement into scopes, declarations, labels and instructions."""

import re
from collections.abc import Iterator

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_PIECE = re.compile(
    r"""\s*+ (?:
      (?P<opening>\{) | (?P<closing>\}) | ; | \.pragma\b[^;]*+;
    | \.reg \s*+ \.(?P<type>\w++) (?P<names>[^;]*+) ;
    | (?P<label>[\w$%]++) \s*+ :(?!:)
    | (?:@ \s*+ (?P<guard>!?\s*+[\w$%]++) \s*+)?
      (?P<opcode>[a-z]\w*+ (?:\s*+\.[\w:]++)*+) (?P<arguments>[^;]*+) ;
    )""",
    re.VERBOSE,
)
_LONGEST_QUOTE = 60


class UntranslatableError(Exception):
    """Says what the emulator lacks, or what ptxas would refuse."""


def pieces_of(ptx: str) -> Iterator[re.Match[str]]:
    text, position = _COMMENT.sub(" ", ptx).rstrip(), 0
    while position < len(text):
        piece = _PIECE.match(text, position)
        if piece is None:
            rest = " ".join(text[position:].split())[:_LONGEST_QUOTE]
            if ";" not in text[position:]:
                raise UntranslatableError(f"the PTX `{rest}` does not end with a semicolon")
            raise UntranslatableError(f"the emulator lacks the PTX `{rest}`")
        yield piece
        position = piece.end()


def split_list(text: str) -> list[str]:
    """At the commas that are not inside brackets."""
    items, start, depth = [], 0, 0
    for mark in re.finditer(r"[][{}(),]", text):
        depth += (mark[0] in "[{(") - (mark[0] in "]})")
        if mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()] if text.strip() else []


def elements_of(argument: str, count: int | None = None) -> list[str]:
    """The registers of `{a, b}`. A single one needs no braces."""
    elements = split_list(argument[1:-1]) if argument.startswith("{") else [argument]
    if count is not None and len(elements) != count:
        raise UntranslatableError(f"`{argument}` has to list {count} registers")
    return elements


def inside_brackets(argument: str) -> list[str]:
    """What `[address]` or `[map, {x, y}]` holds."""
    if not (argument.startswith("[") and argument.endswith("]") and argument[1:-1].strip()):
        raise UntranslatableError(f"`{argument}` has to be an address in square brackets")
    return split_list(argument[1:-1])
