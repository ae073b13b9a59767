"""`kernel<<<grid, block>>>(arguments)` becomes a call of `emu::launch`."""

from collections import Counter
from collections.abc import Iterator

from llmspeed_lab.emulator.frontend.code import KEYWORDS, Code
from llmspeed_lab.emulator.frontend.unit import Unit

# These convert to a parameter's type only where they are written, and not once they are passed on.
_NULL_POINTERS = ("0", "__null")


def find_launches(unit: Unit) -> Iterator[tuple[range, int]]:
    """Each one's kernel, which ends at the `<<`, and where its `>>>` starts."""
    code = unit.code
    for opening in unit.positions_of("<<"):
        if code.texts[opening + 1] != "<" or code.texts[opening - 1] == "operator":
            continue
        if (function := unit.outline.function_around(opening)) and not function.runs_on_host:
            raise unit.refusal(opening, "the emulator lacks launches from a kernel")
        yield range(_start_of_operand(code, opening - 1), opening), _closing_chevrons(unit, opening)


def rewrite_launches(unit: Unit) -> None:
    code, exact = unit.code, _kernels_to_convert_for(unit)
    for kernel, closing in find_launches(unit):
        opening = kernel.stop
        is_pointer = any(code.texts[at] in ("[", ".", "->") for at in code.outermost(kernel))
        unit.remove(range(opening, opening + 2))
        unit.remove(range(closing, closing + 3))
        unit.replace(closing, ")")
        if is_pointer or code.texts[kernel.start + 1] == "*" or code.texts[opening - 1] in exact:
            unit.prepend(kernel.start, "emu::launch_converting(")
            unit.replace(opening, ",")
        else:  # only a call can choose among overloads, and deduce a template's arguments
            parameters, arguments = _passing_on(unit, code.inside(closing + 3))
            unit.prepend(kernel.start, f"emu::launch([=]({parameters}) {{")
            unit.replace(opening, f"({arguments}); }},")


def _kernels_to_convert_for(unit: Unit) -> set[str]:
    """A class that the host turns into a pointer must not be copied into the threads.

    So if the source has one, these kernels' arguments are converted first, where their types are
    known: each has one definition, and is no template.
    """
    functions = unit.outline.functions
    if not any(each.name.startswith("operator ") and each.runs_on_host for each in functions):
        return set()
    definitions = Counter(each.name for each in functions if each.body)
    inexact = {
        each.name
        for each in functions
        if each.template is not None or any(parameter.default for parameter in each.parameters)
    }
    return {
        each.name for each in functions if each.is_kernel and definitions[each.name] == 1
    } - inexact


def _passing_on(unit: Unit, written: range) -> tuple[str, str]:
    """The parameters of a lambda that calls the kernel, and the arguments of that call."""
    code, parameters, arguments = unit.code, list[str](), list[str]()
    for number, span in enumerate(code.split(written)):
        if code.spell(span) in _NULL_POINTERS or code.texts[span.start] == "{":
            for plain in range(len(parameters), number + 1):
                parameters.append(f"auto argument{plain}_")
                arguments.append(f"argument{plain}_")
            arguments[number] = unit.spell(span)
            unit.remove(span)
            unit.replace(span.start, "nullptr")
    return ", ".join([*parameters, "auto... rest_"]), ", ".join([*arguments, "rest_..."])


def _closing_chevrons(unit: Unit, opening: int) -> int:
    texts, at = unit.code.texts, opening + 2
    while texts[at : at + 4] != [">", ">", ">", "("]:
        if texts[at] in ("", ";") or texts[at : at + 2] == ["<<", "<"]:
            raise unit.refusal(opening, "a launch is written kernel<<<grid, block>>>(arguments)")
        at = at + 1 if texts[at] == "<" else unit.code.after(at)
    if unit.code.spell(range(at, at + 2)) != ">>":
        raise unit.refusal(at, "a launch's >>> may have a space only before its last >")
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
