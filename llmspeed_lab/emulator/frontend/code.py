"""A source's tokens, with the means to step over brackets. Positions are indices of tokens."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property

from llmspeed_lab.emulator.frontend.tokens import Token, pair_brackets, spell, word_set

_NOTHING = Token("symbol", "", 0)
_CONTROL = ("if", "for", "while", "switch")


class Code:
    """Directives are left out. One step beyond either end there is an empty token."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = [token for token in tokens if token.kind != "directive"]
        self.length = len(self.tokens)
        self.tokens += [_NOTHING] * 4
        self.texts = [token.text for token in self.tokens]
        self.partners = pair_brackets(self.tokens)

    def is_word(self, at: int) -> bool:
        return self.tokens[at].kind == "word"

    def after(self, at: int) -> int:
        """The next position, or the one after the bracket that opens here."""
        return max(at, self.partners.get(at, at)) + 1

    def inside(self, opening: int) -> range:
        return range(opening + 1, self.after(opening) - 1)

    def outermost(self, span: range) -> Iterator[int]:
        """Its positions, but for what follows an opening bracket up to its partner."""
        at = span.start
        while at < span.stop:
            yield at
            at = self.after(at)

    def find(self, texts: tuple[str, ...], span: range) -> int:
        """The first of `texts` outside brackets, or else the end of the span."""
        return next((at for at in self.outermost(span) if self.texts[at] in texts), span.stop)

    def split(self, span: range, separator: str = ",") -> list[range]:
        """An empty span has no parts."""
        cuts = [at for at in self.outermost(span) if self.texts[at] == separator]
        starts, stops = [span.start, *(cut + 1 for cut in cuts)], [*cuts, span.stop]
        return list(map(range, starts, stops)) if span else []

    def spell(self, span: range) -> str:
        return spell(self.tokens[span.start : span.stop])

    def after_attributes(self, at: int) -> int:
        """Steps over any `[[...]]`, before which nothing may be put."""
        while self.texts[at] == self.texts[at + 1] == "[":
            at = self.after(at)
        return at

    def block_around(self, at: int) -> range:
        """The inside of the innermost braces, or else everything."""
        edges, blocks = self._blocks
        return blocks[bisect_right(edges, at) - 1]

    @cached_property
    def _blocks(self) -> tuple[list[int], list[range]]:
        """Each position at which the innermost block changes, and to which."""
        edges, blocks, opened = [0], [range(self.length)], [range(self.length)]
        for at in sorted(self.partners):
            if self.texts[at] == "{":
                opened.append(self.inside(at))
            elif self.texts[at] == "}":
                opened.pop()
            else:
                continue
            edges.append(at + (self.texts[at] == "{"))
            blocks.append(opened[-1])
        return edges, blocks

    def start_of_statement(self, at: int) -> int:
        """Of the declaration that has a specifier at this position."""
        while self.texts[at - 1] not in ("", ";", "{", "}", ":", "else", "do"):
            before = self.partners.get(at - 1, at - 1)
            if self.texts[at - 1] in ("(", "[") or self.texts[before - 1] in _CONTROL:
                break
            at = min(before, at - 1)
        return at

    def end_of_statement(self, at: int) -> int:
        """The position after the first block or semicolon from here."""
        return min(self.after(self.find(("{", ";"), range(at, self.length))), self.length)

    def lambda_body(self, at: int) -> range | None:
        """With its braces, if the `[` here begins a lambda."""
        texts = self.texts
        is_subscript = self.is_word(at - 1) and texts[at - 1] != "return"
        if is_subscript or texts[at - 1] in (")", "]", "[", ">", "*") or texts[at + 1] == "[":
            return None
        at = self.after(at)
        while texts[at] not in ("{", "", ";", "[", "]", ")", "}", "="):
            at = self.after(at)
        return range(at, self.after(at)) if texts[at] == "{" else None

    def start_of_name(self, last: int) -> int:
        """Where a name such as `a::b<1>::c<2>` begins."""
        at = last
        while True:
            if self.texts[at] == ">" and at in self.partners:
                at = self.partners[at] - 1
            at -= self.texts[at - 1] in ("~", "template")
            if self.texts[at - 1] != "::":
                return at
            is_qualifier = self.is_word(at - 2) and self.texts[at - 2] not in KEYWORDS
            if not is_qualifier and not (self.texts[at - 2] == ">" and at - 2 in self.partners):
                return at - 1
            at -= 2


BASIC_TYPES = word_set("void bool char short int long signed unsigned float double auto wchar_t")
# Those that take an argument in parentheses, and are not what a declaration declares.
ATTRIBUTES = word_set(
    """__attribute__ __attribute alignas __align__ __declspec __launch_bounds__ __cluster_dims__
    __maxnreg__ decltype __typeof__ typeof noexcept throw requires explicit asm __asm__"""
)
_OTHER_KEYWORDS = word_set(
    """const constexpr volatile static extern inline mutable register typename struct class union
    enum return else do case if for while switch sizeof new delete goto using typedef
    __restrict__ __restrict __device__ __host__ __global__ __shared__ __constant__ __managed__
    __forceinline__ __noinline__ __grid_constant__"""
)
KEYWORDS = BASIC_TYPES | ATTRIBUTES | _OTHER_KEYWORDS
