"""Arithmetic on floats, of 16 to 64 bits and in pairs. Approximate instructions are exact here."""

from llmspeed_lab.emulator.ptx.instruction import HOPPER, Definitions, Instruction
from llmspeed_lab.emulator.ptx.registers import Type

DEFINITIONS = Definitions()
FLOAT_TYPES = ("f32", "f64", "f16", "f16x2", "bf16", "bf16x2")
ROUNDINGS = {"rn": "nearest", "rz": "zero", "rm": "down", "rp": "up", "rna": "nearest_away"}

# `{f}` ends the name of a function for floats.
_FORMULAS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "__builtin_fma{f}({0}, {1}, {2})",
    "mad": "__builtin_fma{f}({0}, {1}, {2})",
    "min": "emu::least({0}, {1})",
    "max": "emu::greatest({0}, {1})",
    "abs": "__builtin_fabs{f}({0})",
    "neg": "-{0}",
    "copysign": "__builtin_copysign{f}({1}, {0})",
    "rcp": "1 / {0}",
    "sqrt": "__builtin_sqrt{f}({0})",
    "rsqrt": "1 / __builtin_sqrt({0})",
    "ex2": "__builtin_exp2{f}({0})",
    "lg2": "__builtin_log2{f}({0})",
    "sin": "__builtin_sin{f}({0})",
    "cos": "__builtin_cos{f}({0})",
    "tanh": "__builtin_tanh{f}({0})",
}
# Those that can round in other directions: the arguments of emu::rounded().
_DIRECTED = {
    "add": "add, {0}, {1}",
    "sub": "add, {0}, -{1}",
    "mul": "multiply, {0}, {1}",
    "div": "divide, {0}, {1}",
    "fma": "fma, {0}, {1}, {2}",
    "mad": "fma, {0}, {1}, {2}",
    "rcp": "divide, 1, {0}",
    "sqrt": "sqrt, {0}",
}


def format_of(type_name: str) -> str:
    """The C++ for the format of a type's elements."""
    element = type_name.removesuffix("x2")
    return f"emu::Format::{ {'f16': 'fp16', 'f32': 'fp32'}.get(element, element) }"


def elements_in(kind: Type) -> int:
    return 2 if kind.name.endswith("x2") else 1


def values_of(bits: str, kind: Type) -> list[str]:
    """The numbers in a register of a float type, the low one first, as floats or doubles."""
    if kind.name in ("f32", "f64"):
        return [bits]
    width = kind.bits // elements_in(kind)
    shifts = range(0, kind.bits, width)
    return [f"emu::widen({bits} >> {shift}, {format_of(kind.name)})" for shift in shifts]


def packed(values: list[str], kind: Type, *how: str) -> str:
    """The other way. `how` are the last arguments of emu::narrow()."""
    width, rest = kind.bits // elements_in(kind), ", ".join([format_of(kind.name), *how])
    return " | ".join(f"emu::narrow({v}, {rest}) << {width * i}" for i, v in enumerate(values))


def flushed(value: str, kind: Type) -> str:
    """With zero in place of what would be subnormal in that type."""
    least = {"f16": "0x1p-14f", "f64": "0x1p-1022"}.get(kind.name.removesuffix("x2"), "0x1p-126f")
    return f"emu::flush({value}, {least})"


@DEFINITIONS.of(*_FORMULAS)
def _formula(op: Instruction) -> str:
    kind = op.take_type(*FLOAT_TYPES)
    is_narrow = kind.name not in ("f32", "f64")
    _check_architecture(op, kind)
    op.ignore("rn", "approx", "full")
    formula = _FORMULAS[op.name]
    result, *sources = op.arguments(1 + sum(f"{{{i}}}" in formula for i in range(3)))
    if op.name in _DIRECTED and not is_narrow and (rounding := op.take("rz", "rm", "rp")):
        direction = f"emu::Rounding::{ROUNDINGS[rounding]}"
        formula = f"emu::rounded<{kind.cpp}>({direction}, emu::Operation::{_DIRECTED[op.name]})"
    if op.name in ("min", "max") and op.take("NaN"):
        op.needs(80)
        formula = f'__builtin_isunordered({{0}}, {{1}}) ? __builtin_nanf("") : {formula}'
    if clamp := op.take("sat", "relu"):
        formula = f"emu::{'clamp_to_unit' if clamp == 'sat' else 'relu'}({formula})"
    columns = [values_of(op.read(each, kind), kind) for each in sources]
    if op.take("ftz"):
        formula = flushed(formula, kind)
        columns = [[flushed(value, kind) for value in column] for column in columns]

    suffix = "f" * (kind.name == "f32")  # narrow types go through double, and so round only once
    values = [formula.format(*row, f=suffix) for row in zip(*columns, strict=True)]
    return op.write(result, kind, packed(values, kind) if is_narrow else values[0])


def _check_architecture(op: Instruction, kind: Type) -> None:
    if kind.name.startswith("bf16"):
        op.needs(80 if op.name in ("fma", "min", "max", "abs", "neg") else HOPPER)
    elif kind.name.startswith("f16") and op.name in ("min", "max"):
        op.needs(80)
