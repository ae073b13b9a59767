"""C++'s tokens, of a source as it was written or as the preprocessor has left it.

The text is a reader's, so the time has to stay in proportion to its length. Hence a comment or a
literal that is never closed is taken whole, and is not searched for its end again.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_COMMENT = r"//(?:\\\n|[^\n])*+ | /\*(?s:.*?)(?:\*/|\Z)"
_STRING = r'"(?:\\(?s:.)|[^"\\\n])*+"?'
_CHARACTER = r"'(?:\\(?s:.)|[^'\\\n])*+'?"
_NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*+"
_TOKEN = re.compile(
    rf"""(?:\s++ | \\\n | {_COMMENT})*+ (?:
      (?P<string> (?:u8|[uUL])? (?:R"(?P<fence>[^\s()\\]{{0,16}})\((?s:.*?)(?:\)(?P=fence)"|\Z)
                                  | {_STRING}) )
    | (?P<character> (?:u8|[uUL])? {_CHARACTER} )
    | (?P<number> {_NUMBER} )
    | (?P<word> [\w$]++ )
    | (?P<directive> \# (?:{_COMMENT} | {_STRING} | {_CHARACTER} | \\\n | [^\n])*+ )
    | (?P<symbol> :: | -> | \.\.\. | <=> | <<=? | && | \|\| | \+\+ | -- | [-+*/%^&|<>=!]= | \S )
    | \Z )""",
    re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    """A directive is one token. So is each `>`, since `>>` may end two templates."""

    kind: str  # "word", "number", "string", "character", "symbol" or "directive"
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(text: str) -> list[Token]:
    """Comments are left out."""
    matches = _TOKEN.finditer(text)
    return [
        Token(kind, each[kind], each.start(kind)) for each in matches if (kind := each.lastgroup)
    ]


def moved(tokens: Iterable[Token], distance: int) -> list[Token]:
    new = tuple.__new__  # twice as fast as calling the class
    return [new(Token, (kind, text, start + distance)) for kind, text, start in tokens]


def inside_directive(directive: Token) -> list[Token]:
    """The tokens after its `#`."""
    return moved(tokenize(directive.text.replace("#", " ")), directive.start)


def words_in(text: str) -> Iterator[str]:
    """Names and keywords, those in directives too."""
    for token in tokenize(text):
        inner = inside_directive(token) if token.kind == "directive" else [token]
        yield from (each.text for each in inner if each.kind == "word")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def spell(tokens: Iterable[Token]) -> str:
    """On one line, with a space wherever the source has a gap."""
    pieces, end = [], None
    for token in tokens:
        pieces += [token.text] if end in (None, token.start) else [" ", token.text]
        end = token.end
    return "".join(pieces)


def pair_brackets(tokens: Sequence[Token]) -> dict[int, int]:
    """The index of each bracket's partner, in both directions. One with none is left out.

    Only a compiler can tell `a<b, c>(d)` from two comparisons. It counts as a template here.
    """
    partners: dict[int, int] = {}
    opened: list[int] = []
    for index, (kind, text, _) in enumerate(tokens):
        if kind != "symbol":
            continue
        if text in _CLOSERS or (text == "<" and _can_name_template(tokens[index - 1])):
            opened.append(index)
            continue
        if text in ")]};":
            while opened and tokens[opened[-1]].text == "<":
                opened.pop()
        if opened and text == _CLOSERS.get(tokens[opened[-1]].text, ">"):
            partners[index] = opened.pop()
            partners[partners[index]] = index
    return partners


def _can_name_template(token: Token) -> bool:
    return token.kind == "word" and token.text != "operator"
