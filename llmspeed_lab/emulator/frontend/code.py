"""A source's tokens, with the means to step over brackets. Positions are indices of tokens."""

from collections.abc import Iterator, Sequence

from llmspeed_lab.emulator.frontend.tokens import Token, pair_brackets, spell, word_set

_NOTHING = Token("symbol", "", 0)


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
