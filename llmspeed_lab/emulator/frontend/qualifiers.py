"""CUDA's words in a declaration, such as `__global__`, go, and C++ says what they meant."""

from llmspeed_lab.emulator.frontend.code import BASIC_TYPES
from llmspeed_lab.emulator.frontend.tokens import word_set
from llmspeed_lab.emulator.frontend.unit import Unit

_PLAIN = word_set("__global__ __device__ __host__ __constant__ __managed__ __grid_constant__")
_WITH_ARGUMENTS = ("__launch_bounds__", "__cluster_dims__", "__maxnreg__")
_IS_32 = ["=", "32", ";"]
CUDA_WORDS = _PLAIN.union(_WITH_ARGUMENTS, ["__shared__"])


def remove_qualifiers(unit: Unit, span: range) -> None:
    """Comes before the other edits, which may add text beside these words."""
    code = unit.code
    for at in span:
        word = code.texts[at]
        if word in _WITH_ARGUMENTS:
            unit.remove(range(at, code.after(at + 1) if code.texts[at + 1] == "(" else at + 1))
        # In an attribute, __noinline__ is the host compiler's own word.
        elif word in _PLAIN or (word == "__noinline__" and code.texts[at - 1] not in ("(", ",")):
            unit.replace(at, "")


def drop_repeated_declarations(unit: Unit) -> None:
    """nvcc lets a source repeat `int min(int, int);` and `warpSize`, which CUDA declares."""
    for variable in unit.outline.variables:
        is_warp_size = variable.qualified_name == "warpSize"
        if is_warp_size and unit.code.texts[variable.head.stop : variable.span.stop] == _IS_32:
            unit.remove(variable.span)
    defined = {each.name for each in unit.outline.functions if each.body}
    for function in unit.outline.functions:
        if function.qualified_name in ("min", "max") and function.name not in defined:
            unit.remove(function.span)


def allow_constant_members(unit: Unit) -> None:
    """nvcc takes `static const float ZERO = 0;` in a class, where C++ asks for `constexpr`."""
    for variable in unit.outline.variables:
        words, has_value = variable.specifiers, unit.code.texts[variable.head.stop] == "="
        is_constant = {"static", "const"} <= words and not words & {"constexpr", "inline"}
        if variable.scope.is_class and is_constant and has_value:
            unit.prepend(unit.code.after_attributes(variable.head.start), "constexpr")


def introduce_kernels(unit: Unit) -> None:
    """A launch asks a kernel who it is, by calling it: see include/launches.h."""
    code = unit.code
    for kernel in unit.outline.functions:
        if not (kernel.is_kernel and kernel.body):
            continue
        if kernel.result in BASIC_TYPES - {"void", "auto"}:
            raise unit.refusal(kernel.head.stop, "a __global__ function has to return void")
        arguments = {
            code.texts[at]: code.spell(code.inside(at + 1))
            for at in code.outermost(range(kernel.head.start, kernel.body.start))
            if code.texts[at] in _WITH_ARGUMENTS
        }
        bounds, cluster = arguments.get("__launch_bounds__", ""), arguments.get("__cluster_dims__")
        parameters = ", ".join(
            unit.spell(range(span.start, code.find(("=",), span)))
            for span in code.split(kernel.parameter_list)
        )
        unit.append(
            kernel.body.start,
            f"static emu::Kernel emu_kernel_{{emu::launch_bounds({bounds}),"
            f" ::dim3({cluster or 0})}};"
            f" if (emu::introduce<void({parameters})>(emu_kernel_)) return;",
        )
