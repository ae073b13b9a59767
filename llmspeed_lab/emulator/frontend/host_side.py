"""Leaves of a source what runs on the host, for a GPU's build that nvcc does only half of.

A kernel becomes a stub that launches it, with the help of jit/host_side.h. Whatever is not
understood keeps its CUDA words, and so cannot compile.
"""

from llmspeed_lab.emulator.frontend.launches import find_launches
from llmspeed_lab.emulator.frontend.outline import Declaration, Function
from llmspeed_lab.emulator.frontend.qualifiers import remove_qualifiers
from llmspeed_lab.emulator.frontend.unit import Unit

_ON_THE_DEVICE = {"__device__", "__constant__"}


def host_side_of(preprocessed: str) -> str:
    """Raises `Refusal`."""
    unit = Unit(preprocessed)
    for function in unit.outline.functions:
        end = function.body.start if function.body else function.span.stop
        remove_qualifiers(unit, range(function.span.start, end))
        if function.is_kernel:
            _make_stub(unit, function)
        elif not function.runs_on_host and "constexpr" not in function.specifiers:
            _drop(unit, function)
    for variable in unit.outline.variables:
        if "__shared__" in variable.specifiers:
            unit.remove(variable.span)
        elif variable.specifiers & _ON_THE_DEVICE:
            _make_shadow(unit, variable)
    for kernel, closing in find_launches(unit):
        configuration = unit.spell(range(kernel.stop + 2, closing))
        unit.remove(range(kernel.stop, closing + 3))
        unit.prepend(kernel.start, f"(__cudaPushCallConfiguration({configuration}) ? void() :")
        unit.append(unit.code.after(closing + 3) - 1, ")")
    return unit.edited_text()


def _make_stub(unit: Unit, kernel: Function) -> None:
    if not kernel.body:
        return
    code, last = unit.code, kernel.parameter_list.start - 2  # of its name
    if any(each.name is None for each in kernel.parameters):
        raise unit.refusal(last, "a kernel's parameter has no name")
    for at in kernel.parameter_list:  # g++ would keep it in the stub's type
        if code.texts[at] in ("__restrict__", "__restrict"):
            unit.replace(at, "")
    dots = {each.name: "..." * ("..." in each.type) for each in kernel.parameters}
    types = ", ".join(f"decltype({name}){pack}" for name, pack in dots.items())
    values = ", ".join(f"{name}{pack}" for name, pack in dots.items())

    itself = f"::{kernel.qualified_name}"
    if code.texts[last] == ">":  # a specialisation
        itself += code.spell(range(code.partners[last], last + 1))
    elif kernel.template:
        if any(each.name is None for each in kernel.template):
            raise unit.refusal(last, "a template's parameter has no name")
        names = (f"{each.name}{'...' * ('...' in each.type)}" for each in kernel.template)
        itself += f"<{', '.join(names)}>"
    unit.remove(kernel.body)
    unit.replace(
        kernel.body.start,
        f"{{ struct lab_local {{}}; constexpr void (*lab_stub)({types}) = {itself};"
        f" ::lab::host_side::launch<lab_stub, lab_local>({values}); }}",
    )


def _drop(unit: Unit, function: Function) -> None:
    """A method is still declared, since it may be virtual or a constructor."""
    if not function.scope.is_class or "auto" in function.specifiers:
        unit.remove(function.span)
    elif function.body:
        unit.remove(function.body)
        unit.replace(function.body.start, "{ __builtin_trap(); }")


def _make_shadow(unit: Unit, variable: Declaration) -> None:
    """Its address stands for the device's variable, as in `cudaMemcpyToSymbol`."""
    code, name, span = unit.code, variable.name, variable.span
    is_one = len(code.split(span)) == 1 and span.start == variable.head.start
    if not is_one or variable.specifiers & {"__managed__", "extern"} or variable.scope.is_class:
        raise unit.refusal(span.start, "this is more than one plain variable")
    remove_qualifiers(unit, span)
    users = map(unit.outline.function_around, unit.positions_of(name))
    if sum(user is None or user.runs_on_host for user in users) > 1:
        unit.append(
            span.stop - 1,
            f"static const bool lab_{name}_is_noted = ::lab::host_side::note_variable("
            f'"{variable.qualified_name}", &{name}, sizeof {name},'
            f" {'__constant__' in variable.specifiers:d});",
        )
