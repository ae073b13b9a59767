"""g++ shows the tracer a struct that is passed or returned by value only if the call is inlined."""

from llmspeed_lab.emulator.frontend.outline import Function
from llmspeed_lab.emulator.frontend.unit import Unit

_ALWAYS = "__attribute__((always_inline))"
_NO_PLAIN_RESULT = {"auto", "decltype", "explicit", "__inline"}


def inline_device_functions(unit: Unit, *, thoroughly: bool) -> None:
    """As with nvcc, no code is then made for a function that nothing calls."""
    definitions = [each for each in unit.outline.functions if each.body and each.is_device]
    last_defined = {each.name: each.span.start for each in definitions}
    for function in definitions:
        words = [] if function.specifiers & {"inline", "__inline__", "__inline"} else ["inline"]
        is_kept = "__noinline__" in function.specifiers or _may_recur(unit, function, last_defined)
        if not is_kept or (thoroughly and _move_body_apart(unit, function)):
            words.append(_ALWAYS)
        unit.prepend(unit.code.after_attributes(function.head.start), " ".join(words))
    if thoroughly:
        _inline_lambdas(unit)


def _move_body_apart(unit: Unit, function: Function) -> bool:
    """Into a lambda, which stays a call. What is left only passes values in and out."""
    if not function.body or not function.result or function.specifiers & _NO_PLAIN_RESULT:
        return False
    unit.prepend(function.body.start, f"{{ return [&]() -> {function.result}")
    unit.append(function.body.stop - 1, "(); }")
    return True


def _inline_lambdas(unit: Unit) -> None:
    """One that calls a parameter may be given itself, and so is left alone."""
    code = unit.code
    for at in unit.positions_of("["):
        function = unit.outline.function_around(at)
        if not (function and function.runs_on_device and (body := code.lambda_body(at))):
            continue
        head = range(code.after(at), body.start)
        names = {code.texts[each] for each in head if code.is_word(each)}
        called = {code.texts[each] for each in body if code.texts[each + 1] == "("}
        if "auto" not in names or names.isdisjoint(called):
            unit.prepend(code.find(("->", "requires"), head), _ALWAYS)


def _may_recur(unit: Unit, function: Function, last_defined: dict[str, int]) -> bool:
    """Every cycle of calls has one that leads to the caller itself, or further down."""
    texts = unit.code.texts
    return any(
        last_defined.get(texts[at], -1) >= function.span.start and texts[at + 1] in ("(", "<")
        for at in function.body or ()
    )
