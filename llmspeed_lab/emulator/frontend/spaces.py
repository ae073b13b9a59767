"""Device code may not use what belongs to the host: nvcc refuses that, and a C++ compiler cannot.

Which function or variable a name means takes a compiler to say. So the host's are marked as
deprecated, and in device code the use of anything deprecated is made an error. Like nvcc, this
passes over functions that no kernel reaches.
"""

from collections import defaultdict
from collections.abc import Iterator

from llmspeed_lab.emulator.frontend.outline import Declaration, Function
from llmspeed_lab.emulator.frontend.tokens import word_set
from llmspeed_lab.emulator.frontend.unit import Unit

_DEVICE_MEMORY = word_set("__device__ __constant__ __managed__ __shared__")
_HOST_FUNCTIONS = word_set(
    """exit _Exit quick_exit abort rand srand drand48 random time fprintf sprintf snprintf puts
    putchar scanf fflush fopen getenv atoi atof calloc realloc strlen strcmp strcpy memcmp qsort
    cudaMemcpy cudaMemset cudaDeviceSynchronize"""
)
_HOST_LIBRARY = word_set(
    "cout cerr cin vector string map set unordered_map deque list queue function mt19937 chrono"
)
_STAND_IN_PREFIXES = ("emu_", "lab_")  # of what macros put in the place of exit and abort
_PRAGMA = "\n#pragma GCC diagnostic"
_ERRORS = f'{_PRAGMA} push{_PRAGMA} error "-Wdeprecated-declarations"{_PRAGMA} error "-Wvla"'


def check_spaces(unit: Unit) -> None:
    reached = [each for each in _reached_from_kernels(unit) if not each.runs_on_host]
    spared = {name for function in reached for name in _maybe_never_used(unit, function)}
    for declaration, reason in _of_the_host(unit):
        if declaration.name not in spared:
            at = unit.code.after_attributes(declaration.head.start)
            unit.prepend(at, f'__attribute__((deprecated("{reason}")))')

    declared = {each.name for each in (*unit.outline.functions, *unit.outline.variables)}
    for function in reached:
        if body := function.body:
            _check_library_names(unit, function, spared | declared)
            unit.append(body.start, _ERRORS + unit.marker(body.start))
            unit.prepend(body.stop - 1, f"{_PRAGMA} pop{unit.marker(body.stop - 1)}")


def guard_device_functions(unit: Unit) -> None:
    """The other way round, a call from the host is found when it happens."""
    for function in unit.outline.functions:
        is_free = function.scope.names[-1:] != (function.name,) and not function.scope.is_class
        is_device_only = function.is_device and not function.runs_on_host
        if function.body and is_device_only and is_free:
            unit.append(function.body.start, "emu::require_device();")


def _reached_from_kernels(unit: Unit) -> Iterator[Function]:
    """By name, so with all of a function's overloads. No name shows that an operator is used."""
    by_name = defaultdict(list)
    waiting = []
    for function in unit.outline.functions:
        if function.is_kernel or (function.is_device and function.name.startswith("operator")):
            is_used = function.template is None or unit.count_of(function.name) > 1
            waiting += [function] if is_used else []
        elif function.is_device:
            by_name[function.name].append(function)
    while waiting:
        yield (function := waiting.pop())
        for name in unit.code.texts[function.span.start : function.span.stop]:
            waiting += by_name.pop(name, ())


def _maybe_never_used(unit: Unit, function: Function) -> Iterator[str]:
    """Names in what is not evaluated, or in a branch that a template may leave out."""
    code, texts, end = unit.code, unit.code.texts, 0
    for at in function.body or ():
        if at < end:
            continue
        if texts[at] in ("sizeof", "decltype", "alignof", "__typeof__"):
            end = code.after(at + 1)
        elif texts[at] == "if" and texts[at + 1] == "constexpr":
            end = code.end_of_statement(code.after(at + 2))
            while texts[end] == "else":
                end = code.end_of_statement(end + 1)
        yield from texts[at:end]


def _of_the_host(unit: Unit) -> Iterator[tuple[Declaration, str]]:
    """Each with what to say to device code that uses it."""
    code, functions = unit.code, unit.outline.functions
    promised = {each.name for each in functions if each.runs_on_device and not each.body}
    defined = {each.name for each in functions if each.body}  # the others may be CUDA's own
    for function in functions:
        name, words = function.name, function.specifiers
        is_plain = function.body or (name in defined and function.result and "friend" not in words)
        is_special = words & {"constexpr", "consteval", "template"} or name in promised
        if not function.runs_on_device and is_plain and not is_special and '"' not in name:
            yield function, _host_function(name) + ": declare it __device__"
    for variable in unit.outline.variables:
        words, head = variable.specifiers, code.texts[variable.head.start : variable.head.stop]
        is_member = variable.scope.is_class and "static" not in words
        is_constant = "constexpr" in words or ("const" in words and not {"*", "["} & set(head))
        if not (is_member or is_constant or words & _DEVICE_MEMORY):
            yield (
                variable,
                "device code cannot use a host variable: pass it as an argument, or declare it "
                "__device__ or __constant__",
            )


def _check_library_names(unit: Unit, function: Function, own: set[str]) -> None:
    code, texts = unit.code, unit.code.texts
    calls, others = dict[str, int](), set[str]()
    for at in function.span:
        name, before = texts[at], texts[at - 1]
        if name in ("throw", "try") and at in (function.body or ()):
            raise unit.refusal(at, "device code cannot use exceptions")
        if name in _HOST_LIBRARY and texts[at - 2 : at] == ["std", "::"] and name not in own:
            raise unit.refusal(at, f"device code cannot use std::{name}, which is the host's")
        if name.startswith(_STAND_IN_PREFIXES):
            name = name.partition("_")[2]
        if name in _HOST_FUNCTIONS and name not in own and before not in (".", "->"):
            is_declared = code.is_word(at - 1) and before not in ("return", "else", "do")
            if texts[at + 1] == "(" and not is_declared:
                calls.setdefault(name, at)
            else:
                others.add(name)  # so a local has this name
    for name in calls.keys() - others:
        raise unit.refusal(calls[name], _host_function(name))


def _host_function(name: str) -> str:
    return f"device code cannot call {name}, which is a host function"
