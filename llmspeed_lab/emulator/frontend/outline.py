"""The functions, classes and variables that a source declares outside its functions.

This reads the shape of declarations, and looks up no names. Before the preprocessor has run, a
macro counts as one more word.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from llmspeed_lab.emulator.frontend.code import ATTRIBUTES, BASIC_TYPES, KEYWORDS, Code
from llmspeed_lab.emulator.frontend.tokens import spell, tokenize, word_set

_CLASS_KEYS = ("struct", "class", "union")
_DECLARE_NO_VARIABLE = word_set("using typedef static_assert namespace concept")
_NO_NAMES = KEYWORDS | {"final", "friend", "template"}
_NOT_OF_THE_TYPE = word_set(
    """static extern inline constexpr friend virtual __global__ __device__ __host__
    __forceinline__ __noinline__ __inline__"""
)
_DEEPEST_SCOPE = 64


class Parameter(NamedTuple):
    """Of a function or a template. An array's type keeps its brackets: `int [2]`."""

    type: str
    name: str | None
    default: str | None


@dataclass(frozen=True)
class Scope:
    names: tuple[str, ...] = ()
    is_class: bool = False
    is_extern_c: bool = False


@dataclass(frozen=True)
class Declaration:
    """Its positions are those of `Outline.code`."""

    name: str
    scope: Scope
    span: range  # all of it, from `template` on
    head: range  # from after `template <...>` and `extern "C"`, up to its name
    specifiers: frozenset[str]  # the words of its head

    @property
    def qualified_name(self) -> str:
        return "::".join([*self.scope.names, self.name])


@dataclass(frozen=True)
class Function(Declaration):
    result: str
    template: tuple[Parameter, ...] | None
    parameters: tuple[Parameter, ...]
    parameter_list: range  # without its parentheses
    body: range | None  # with its braces

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.specifiers

    @property
    def is_device(self) -> bool:
        """True also of one that is `__host__` too."""
        return "__device__" in self.specifiers

    @property
    def runs_on_device(self) -> bool:
        return self.is_kernel or self.is_device

    @property
    def runs_on_host(self) -> bool:
        return "__host__" in self.specifiers or not self.runs_on_device

    @property
    def is_extern_c(self) -> bool:
        return self.scope.is_extern_c


class Outline:
    """Each list is in the order of the source. Functions include prototypes and methods."""

    def __init__(self, source: str | Code) -> None:
        self.code = source if isinstance(source, Code) else Code(tokenize(source))
        self.functions: list[Function] = []
        self.classes: list[Declaration] = []
        self.variables: list[Declaration] = []  # one for each statement, by its first name
        self._read_scope(range(self.code.length), Scope(), depth=0)

    def function_around(self, at: int) -> Function | None:
        """The one whose definition holds this position, if it is not just in its head."""
        before = bisect_right(self.functions, at, key=lambda function: function.head.stop)
        return (
            self.functions[before - 1] if before and at in self.functions[before - 1].span else None
        )

    def _read_scope(self, span: range, scope: Scope, depth: int) -> None:
        texts, at = self.code.texts, span.start
        while at < span.stop and depth < _DEEPEST_SCOPE:
            if texts[at] in ("public", "protected", "private") and texts[at + 1] == ":":
                at += 2
            else:
                at = self._read_declaration(range(at, span.stop), scope, depth)

    def _read_declaration(self, rest: range, scope: Scope, depth: int) -> int:
        """Returns where the next one starts."""
        code, texts, start, template = self.code, self.code.texts, rest.start, None
        if texts[start] == "extern" and code.tokens[start + 1].kind == "string":
            scope = replace(scope, is_extern_c=texts[start + 1] == '"C"')
            start += 2
        while texts[start] == "template" and texts[start + 1] == "<":
            template = self._parameters(start + 1)
            start = code.after(start + 1)

        stop, name_at, parentheses = self._read_head(range(start, rest.stop))
        words = [texts[at] for at in code.outermost(range(start, stop)) if code.is_word(at)]
        if texts[stop] == "{" and ("namespace" in words or start == stop):
            names = words[words.index("namespace") + 1 :] if words else []
            inner = replace(scope, names=(*scope.names, *names))
            self._read_scope(code.inside(stop), inner, depth + 1)
            return code.after(stop)
        if _DECLARE_NO_VARIABLE.intersection(words) and texts[stop] not in ("{", ":"):
            return code.find((";",), range(stop, rest.stop)) + 1
        if parentheses is not None:
            return self._read_function(rest, scope, template, range(start, name_at), parentheses)

        opening = code.find(("{", ";"), range(stop, rest.stop)) if texts[stop] == ":" else stop
        end = min(code.find((";",), range(opening, rest.stop)) + 1, rest.stop)
        names = [
            texts[at]
            for at in code.outermost(range(start, stop))
            if code.is_word(at) and texts[at] not in _NO_NAMES and texts[at + 1] != "::"
        ]
        head, span = range(start, stop), range(rest.start, end)
        is_type = any(key in words for key in (*_CLASS_KEYS, "enum")) and len(names) < 2
        if is_type and texts[opening] == "{" and "enum" not in words:
            self.classes.append(Declaration("".join(names), scope, span, head, frozenset(words)))
            inner = Scope((*scope.names, *names), is_class=True)
            self._read_scope(code.inside(opening), inner, depth + 1)
        elif names and not is_type:
            self.variables.append(Declaration(names[-1], scope, span, head, frozenset(words)))
        return end

    def _read_head(self, rest: range) -> tuple[int, int, int | None]:
        """Where a declaration's first part stops; for a function, its name and its parentheses."""
        code, texts = self.code, self.code.texts
        at, name_at, parentheses = rest.start, rest.start, None
        while at < rest.stop and texts[at] not in (";", "{", "=", ":", ",", "->"):
            if texts[at] == "operator":
                name_at, at = at, at + 2 + (texts[at + 1] == "(")
                while at < rest.stop and texts[at] not in ("(", ";"):
                    at += 1
                parentheses = at if texts[at] == "(" else None
            elif texts[at] == "(" and at > rest.start:
                before = code.partners.get(at - 1, at) - 1 if texts[at - 1] == ">" else at - 1
                is_named = code.is_word(before) and texts[before] not in KEYWORDS
                is_initialiser = code.tokens[at + 1].kind in ("number", "string", "character")
                if is_named and not is_initialiser and texts[at + 1] not in ("*", "&"):
                    name_at, parentheses = before, at
            at = code.after(at)
        return min(at, rest.stop), name_at, parentheses

    def _read_function(
        self,
        rest: range,
        scope: Scope,
        template: tuple[Parameter, ...] | None,
        before_name: range,
        parentheses: int,
    ) -> int:
        code, texts, name_at = self.code, self.code.texts, before_name.stop
        at, has_initialisers = code.after(parentheses), False
        while at < rest.stop and texts[at] != ";":
            has_initialisers |= texts[at] == ":"
            if texts[at] == "{" and (not has_initialisers or texts[at - 1] in (")", "}", "...")):
                break
            at = code.after(at)
        end = min(code.after(at), rest.stop)

        head = range(before_name.start, code.start_of_name(name_at))
        name = texts[name_at]
        if name == "operator":
            name = code.spell(range(name_at, parentheses))
        qualifiers = range(head.stop, name_at)
        owners = [texts[each] for each in code.outermost(qualifiers) if code.is_word(each)]
        self.functions.append(
            Function(
                "~" * (texts[name_at - 1] == "~") + name,
                replace(scope, names=(*scope.names, *owners)),
                range(rest.start, end),
                head,
                frozenset(texts[each] for each in code.outermost(head) if code.is_word(each)),
                spell(code.tokens[each] for each in self._of_the_type(head)),
                template,
                self._parameters(parentheses),
                code.inside(parentheses),
                range(at, end) if texts[at] == "{" and at < rest.stop else None,
            )
        )
        return end

    def _of_the_type(self, head: range) -> Iterator[int]:
        texts, skipped_until = self.code.texts, 0
        for at in head:
            if texts[at] in ATTRIBUTES and texts[at] != "decltype" and texts[at + 1] == "(":
                skipped_until = self.code.after(at + 1)
            elif texts[at] == texts[at + 1] == "[":
                skipped_until = self.code.after(at)
            if at >= skipped_until and texts[at] not in _NOT_OF_THE_TYPE:
                yield at

    def _parameters(self, opening: int) -> tuple[Parameter, ...]:
        code, parameters = self.code, []
        for span in code.split(code.inside(opening)):
            equals = code.find(("=",), span)
            name_at = declared_name(code, range(span.start, equals))
            parameters.append(
                Parameter(
                    spell(code.tokens[at] for at in range(span.start, equals) if at != name_at),
                    None if name_at is None else code.texts[name_at],
                    code.spell(range(equals + 1, span.stop)) or None,
                )
            )
        return () if parameters == [("void", None, None)] else tuple(parameters)


def declared_name(code: Code, span: range, *, has_type: bool = False) -> int | None:
    """Where the name is in `const T* name[2]`, or with `has_type`, in `* name[2]`."""
    texts, name_at, at = code.texts, None, span.start
    while at < span.stop:
        if texts[at] in ATTRIBUTES and texts[at + 1] == "(":
            has_type |= "type" in texts[at]
            at += 1
        elif texts[at] == "(" and texts[at + 1] in ("*", "&"):  # float (*name)[2]
            span, name_at = code.inside(at), None
            at = span.start
        elif texts[at] in BASIC_TYPES or texts[at] == "{":
            name_at, has_type = None, True
        elif texts[at] in ("typename", "class"):
            has_type = texts[at + 2] not in ("::", "<")
        elif code.is_word(at) and texts[at] not in KEYWORDS:
            is_qualified = "::" in (texts[at - 1], texts[at + 1])
            name_at, has_type = (at if has_type and not is_qualified else None), True
        at = code.after(at)
    return name_at
