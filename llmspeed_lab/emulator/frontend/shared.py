"""A `__shared__` variable becomes a reference into the memory of the running block.

C++ has no static variable that differs from block to block. So each function or lambda that names
one, and does not declare it itself, starts by making a reference of its own.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from llmspeed_lab.emulator.frontend.outline import Function, declared_name
from llmspeed_lab.emulator.frontend.unit import Unit

_STORAGE_WORDS = ("__shared__", "__device__", "static", "extern")
_ALIGNMENTS = ("__attribute__", "alignas")


class _Variable(NamedTuple):
    reference: str  # an expression that finds it
    scope: range


def rewrite_shared_variables(unit: Unit) -> None:
    code, outline = unit.code, unit.outline
    local: dict[str, list[_Variable]] = defaultdict(list)
    outer: dict[str, int] = {}  # where each is first declared
    end = -1
    for at in unit.positions_of("__shared__"):
        if at < end:
            continue
        end = code.find((";",), range(at, code.block_around(at).stop))
        statement = range(code.start_of_statement(at), end)
        references = dict(_declare(unit, statement, at))
        if function := outline.function_around(at):
            if (
                not function.runs_on_device
                and "__device__" not in code.texts[function.span.start : at]
            ):
                raise unit.refusal(at, "a host function cannot have a __shared__ variable")
            made = [f"auto& {name} = {reference};" for name, reference in references.items()]
            for name, reference in references.items():
                local[name].append(_Variable(reference, range(end, code.block_around(at).stop)))
        else:
            made = [
                f"inline auto& {_finder(n)} {{ return {each}; }}" for n, each in references.items()
            ]
            outer |= {name: end for name in references if name not in outer}
        unit.append(end, " ".join(made))
    for name, declared_at in outer.items():
        _refer_in_functions(unit, name, declared_at)
    if local:
        _refer_in_lambdas(unit, local)


def _declare(unit: Unit, statement: range, shared_at: int) -> Iterator[tuple[str, str]]:
    """Makes the statement declare types. Yields each name, and an expression for its variable."""
    code, texts = unit.code, unit.code.texts
    parts = code.split(statement)
    found = [declared_name(code, part, has_type=part is not parts[0]) for part in parts]
    names = [at for at in found if at is not None]
    if code.find(("=",), statement) != statement.stop:
        raise unit.refusal(shared_at, "a __shared__ variable cannot have an initial value")
    is_dynamic = bool(names) and all(texts[at + 1 : at + 3] == ["[", "]"] for at in names)
    if is_dynamic and code.find(("extern",), statement) == statement.stop:
        raise unit.refusal(shared_at, "a __shared__ array needs a size, unless it is extern")
    for at in code.outermost(statement):
        if texts[at] in _STORAGE_WORDS:
            unit.replace(at, "")
        elif is_dynamic and texts[at] in _ALIGNMENTS:
            unit.remove(range(at, code.after(at + 1)))

    if is_dynamic:
        unit.prepend(statement.start, "typedef")
        for at in names:
            unit.replace(at, f"Shared{at}_")
            yield texts[at], f"emu::dynamic_variable<Shared{at}_, {_identity(unit, at)}>()"
        return
    if not names and (opening := code.find(("{",), statement)) != statement.stop:
        members = code.split(code.inside(opening), ";")  # of a union with no name
        names = [at for at in (declared_name(code, each) for each in members) if at is not None]
    unit.prepend(statement.start, f"struct Shared{shared_at}_ {{")
    unit.append(statement.stop, "};")
    for at in names:
        yield texts[at], f"emu::shared_variables<Shared{shared_at}_>().{texts[at]}"


def _identity(unit: Unit, name_at: int) -> int:
    """The same for all the extern declarations that mean one variable."""
    function = unit.outline.function_around(name_at)
    scope = function.scope.names if function else (str(name_at),)
    return zlib.crc32("::".join([*scope, unit.code.texts[name_at]]).encode(errors="replace"))


def _finder(name: str) -> str:
    """A function in the variable's own namespace, so that it is looked up as the variable is."""
    return f"shared_{name}_()"


def _refer_in_functions(unit: Unit, name: str, declared_at: int) -> None:
    code, outline = unit.code, unit.outline
    owners = {each.scope.names for each in outline.variables if each.name == name}
    classes = {each.scope.names for each in outline.variables if each.scope.is_class} & owners
    users: dict[int, Function] = {}
    for at in unit.positions_of(name):
        function = outline.function_around(at)
        if at < declared_at or function is None or not function.runs_on_device:
            continue
        if code.texts[at - 1] == "::":
            unit.replace(at, _finder(name))
        elif code.texts[at - 1] not in (".", "->"):
            users[function.span.start] = function
    for function in users.values():
        is_hidden = function.scope.names in classes or name in (p.name for p in function.parameters)
        if function.body and not is_hidden:
            _refer(unit, function.body, name, _finder(name))


def _refer_in_lambdas(unit: Unit, variables: dict[str, list[_Variable]]) -> None:
    """A lambda needs to capture no static variable, and `[=]` copies none."""
    code = unit.code
    around: list[tuple[range, set[str]]] = []  # each lambda's body, and the names that it has
    for at in unit.positions_of("[", *variables):
        while around and at >= around[-1][0].stop:
            around.pop()
        if (name := code.texts[at]) == "[":
            body = code.lambda_body(at)
            if body and code.texts[at + 1 : at + 3] not in (["&", "]"], ["&", ","]):
                around.append((body, set(code.texts[at : body.start])))
        elif around and name not in around[-1][1]:
            body, names = around[-1]
            names.add(name)
            visible = (each for each in reversed(variables[name]) if body.start in each.scope)
            if variable := next(visible, None):
                _refer(unit, body, name, variable.reference)


def _refer(unit: Unit, body: range, name: str, reference: str) -> None:
    """In a scope around the body's own, which may declare the name again."""
    unit.append(body.start, f"auto& {name} = {reference}; {{")
    unit.append(body.stop - 1, "}")
