"""Finds the `asm` statements of device code, and has their PTX translated."""

from collections.abc import Iterator

from llmspeed_lab.emulator.frontend.unit import Unit, unescape
from llmspeed_lab.emulator.ptx import Operand, translate

_QUALIFIERS = ("volatile", "__volatile__", "__volatile", "inline")


def rewrite_assembly(unit: Unit, arch: int) -> None:
    code, end = unit.code, 0
    for at in unit.positions_of("asm", "__asm__", "__asm"):
        function, opening = unit.outline.function_around(at), at + 1
        while code.texts[opening] in _QUALIFIERS:
            opening += 1
        if at < end or function is None or code.texts[opening] != "(":
            continue
        # Else it is the host's own assembly.
        if function.runs_on_device or "__device__" in code.texts[function.span.start : at]:
            end = code.after(opening)
            cpp = _translated(unit, opening, arch)
            unit.remove(range(at, end))
            unit.replace(at, cpp)


def _translated(unit: Unit, opening: int, arch: int) -> str:
    code, inside = unit.code, unit.code.inside(opening)
    parts, start = [], inside.start
    for at in code.outermost(inside):
        if code.texts[at] in (":", "::"):
            parts += [range(start, at), range(0)][: len(code.texts[at])]
            start = at + 1
    template, outputs, inputs, *_ = *parts, range(start, inside.stop), range(0), range(0)
    if not template or any(code.tokens[at].kind != "string" for at in template):
        raise unit.refusal(opening, "an asm statement starts with its PTX, in quotes")
    return translate(
        _value(unit, template),
        tuple(_operands(unit, outputs)),
        tuple(_operands(unit, inputs)),
        arch=arch,
        extended=bool(parts),
    )


def _operands(unit: Unit, span: range) -> Iterator[Operand]:
    """nvcc does not insist on the commas between them."""
    code, at = unit.code, span.start
    while at < span.stop:
        start, name = at, None
        if code.texts[start] == "[":
            name, start = code.texts[start + 1], code.after(start)
        opening = code.find(("(",), range(start, span.stop))
        is_quoted = all(code.tokens[each].kind == "string" for each in range(start, opening))
        if opening in (start, span.stop) or not is_quoted:
            raise unit.refusal(at, 'an operand of asm is written like "r"(x)')
        yield Operand(_value(unit, range(start, opening)), unit.spell(code.inside(opening)), name)
        at = code.after(opening)
        at += code.texts[at] == ","


def _value(unit: Unit, literals: range) -> str:
    pieces = []
    for at in literals:
        prefix, _, quoted = unit.code.texts[at][:-1].partition('"')
        is_raw = prefix.endswith("R")
        pieces.append(quoted.partition("(")[2].rpartition(")")[0] if is_raw else unescape(quoted))
    return "".join(pieces)
