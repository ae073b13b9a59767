"""Has the runtime watch each local variable of device code that is declared without a value."""

from collections.abc import Iterator

from llmspeed_lab.emulator.frontend.code import BASIC_TYPES, Code
from llmspeed_lab.emulator.frontend.outline import declared_name
from llmspeed_lab.emulator.frontend.tokens import word_set
from llmspeed_lab.emulator.frontend.unit import Unit

_DEFINE_A_TYPE = word_set("struct class union enum")
# A statement with one of these declares no plain local variable.
_OTHER_STATEMENTS = _DEFINE_A_TYPE | word_set(
    """return goto throw delete new else do case default if for while switch sizeof using typedef
    namespace static extern constexpr __shared__ operator asm __asm__ co_return and or not"""
)
_FOOLED_BY_ALIASES = word_set("goto switch decltype")
_BEFORE_A_NAME = word_set(":: * < [ (")


def watch_locals(unit: Unit, *, for_clang: bool) -> None:
    code = unit.code
    for function in unit.outline.functions:
        if not (function.runs_on_device and function.body):
            continue
        watched = set()
        may_alias = for_clang and _FOOLED_BY_ALIASES.isdisjoint(
            code.texts[at] for at in function.body
        )
        for statement in _statements(code, function.body):
            if not (names := [*_without_value(code, statement)]):
                continue
            watched |= {code.texts[at] for at in names}
            if code.texts[statement.start - 1] != "(":
                if may_alias and code.find(("=", "{"), statement) == statement.stop:
                    _alias_arrays(unit, statement, names)
                calls = (f'emu::watch({code.texts[at]}, "{code.texts[at]}");' for at in names)
                unit.append(statement.stop, " ".join(calls))
            elif code.texts[statement.start] in BASIC_TYPES:  # for (int i; ...
                for at in names:
                    if code.texts[at + 1] != "[":
                        unit.append(at, f'= emu::watched({code.texts[at]}, "{code.texts[at]}")')
        _spare_shuffles(unit, function.body, watched)


def _alias_arrays(unit: Unit, statement: range, names: list[int]) -> None:
    """clang shows the tracer the elements of a local array only if a reference leads to them."""
    texts = unit.code.texts
    arrays = [at for at in names if texts[at + 1] == "["]
    for at in arrays:
        unit.replace(at, f"array{at}_")
    unit.append(statement.stop, " ".join(f"auto& {texts[at]} = array{at}_;" for at in arrays))


def _statements(code: Code, body: range) -> Iterator[range]:
    """Those that end in a semicolon, and begin with a word. A local class's members are none."""
    texts, at, loop_head = code.texts, body.start + 1, range(0)
    while at < body.stop:
        if texts[at] in _DEFINE_A_TYPE and texts[at - 1] not in ("<", ","):
            opening = code.find(("{", ";", ")", "=", "}"), range(at, body.stop))
            at = code.after(opening) if texts[opening] == "{" else opening
        if texts[at - 2 : at] == ["for", "("]:
            loop_head = code.inside(at - 1)
        is_first = at == loop_head.start if at in loop_head else texts[at - 1] in ("{", "}", ";")
        if is_first and code.is_word(at) and texts[at] not in _OTHER_STATEMENTS:
            end = code.find((";", ")", "}"), range(at, body.stop))
            if texts[end] == ";":
                yield range(at, end)
        at += 1


def _without_value(code: Code, statement: range) -> Iterator[int]:
    """The names that it declares with no initial value, if it is a declaration."""
    for number, part in enumerate(code.split(statement)):
        declarator = range(part.start, code.find(("=", "{"), part))
        name = declared_name(code, declarator, has_type=number > 0)
        is_declarator = name is not None and all(
            code.texts[at] not in _OTHER_STATEMENTS
            if code.is_word(at)
            else code.texts[at] in _BEFORE_A_NAME
            for at in code.outermost(range(part.start, name))
        )
        if name is None or not is_declarator:
            return
        if all(code.texts[at] == "[" for at in code.outermost(range(name + 1, part.stop))):
            yield name


def _spare_shuffles(unit: Unit, body: range, watched: set[str]) -> None:
    """In a broadcast, only the lane that is read has given the variable a value."""
    code = unit.code
    for at in body:
        if "shfl" in code.texts[at] and code.texts[at + 1] == "(":
            for argument in code.split(code.inside(at + 1)):
                rest = code.outermost(argument[1:])
                if code.texts[argument.start] in watched and all(
                    code.texts[i] == "[" for i in rest
                ):
                    unit.prepend(argument.start, "emu::as_it_is(")
                    unit.append(argument.stop - 1, ")")
