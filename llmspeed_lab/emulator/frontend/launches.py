"""`kernel<<<grid, block>>>(arguments)` becomes a call of `emu::launch`."""

from llmspeed_lab.emulator.frontend.code import KEYWORDS, Code
from llmspeed_lab.emulator.frontend.unit import Unit

# These convert to a parameter's type only where they are written, and not once they are passed on.
_NULL_POINTERS = ("0", "__null")


def rewrite_launches(unit: Unit) -> None:
    code = unit.code
    for at in unit.positions_of("<<"):
        if code.texts[at + 1] == "<" and code.texts[at - 1] != "operator":
            if (function := unit.outline.function_around(at)) and not function.runs_on_host:
                raise unit.refusal(at, "the emulator lacks launches from a kernel")
            _rewrite(unit, at)


def _rewrite(unit: Unit, opening: int) -> None:
    code, closing = unit.code, _closing_chevrons(unit, opening)
    kernel = range(_start_of_operand(code, opening - 1), opening)
    if code.texts[kernel.start] == "":
        raise unit.refusal(opening, "a launch needs a kernel before its <<<")
    parameters, arguments = [], []
    for number, span in enumerate(code.split(code.inside(closing + 3))):
        if code.spell(span) in _NULL_POINTERS or code.texts[span.start] == "{":
            for plain in range(len(parameters), number + 1):
                parameters.append(f"auto argument{plain}_")
                arguments.append(f"argument{plain}_")
            arguments[number] = unit.spell(span)
            unit.remove(span)
            unit.replace(span.start, "nullptr")

    # A lambda, since only a call can choose among overloads and deduce a template's arguments.
    declared, passed = (
        ", ".join([*parameters, "auto... rest_"]),
        ", ".join([*arguments, "rest_..."]),
    )
    unit.prepend(kernel.start, f"emu::launch([=]({declared}) {{")
    unit.replace(opening, f"({passed}); }},")
    unit.remove(range(opening + 1, opening + 2))
    unit.remove(range(closing, closing + 3))
    unit.replace(closing, ")")


def _closing_chevrons(unit: Unit, opening: int) -> int:
    texts, at = unit.code.texts, opening + 2
    while texts[at : at + 4] != [">", ">", ">", "("]:
        if texts[at] in ("", ";") or texts[at : at + 2] == ["<<", "<"]:
            raise unit.refusal(opening, "a launch is written kernel<<<grid, block>>>(arguments)")
        at = at + 1 if texts[at] == "<" else unit.code.after(at)
    return at


def _start_of_operand(code: Code, last: int) -> int:
    """Of a name, or of a pointer to a kernel such as `(*pointer)` or `table[i].kernel`."""
    texts, at = code.texts, last
    while True:
        if texts[at] in (")", "]") and at in code.partners:
            at = code.partners[at]
            is_named = code.is_word(at - 1) and texts[at - 1] not in KEYWORDS
            if not is_named and texts[at] != "[":
                return at
            at -= 1
        elif texts[(at := code.start_of_name(at)) - 1] in (".", "->"):
            at -= 2
        else:
            return at
