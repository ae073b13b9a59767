"""`cvt`, between any two of the integer and float types."""

from llmspeed_lab.emulator.ptx.floats import ROUNDINGS, elements_in, flushed, packed, values_of
from llmspeed_lab.emulator.ptx.instruction import Definitions, Instruction, cpp_bool
from llmspeed_lab.emulator.ptx.registers import TYPES, Type
from llmspeed_lab.emulator.ptx.syntax import UntranslatableError

DEFINITIONS = Definitions()
_FIRST_ARCH = {"bf16": 80, "bf16x2": 80, "tf32": 80, "e4m3x2": 89, "e5m2x2": 89}
_F32, _F64 = TYPES["f32"], TYPES["f64"]


@DEFINITIONS.of("cvt")
def _convert(op: Instruction) -> str:
    to, source = op.take_type(), op.take_type()
    from_two_floats = elements_in(to) > elements_in(source)
    op.needs(max(80 * from_two_floats, *(_FIRST_ARCH.get(each.name, 0) for each in (to, source))))
    result, *arguments = op.arguments(3 if from_two_floats else 2)
    bits = [op.read(each, source, may_be_wider=True) for each in reversed(arguments)]
    if _is_integer(source):
        value = _from_integer(op, bits[0], source, to)
    else:
        values = [value for each in bits for value in values_of(each, source)]
        if len(values) != elements_in(to):
            raise op.lacking()
        value = _from_floats(op, values, source, to)
    return op.write(result, to, value, may_be_wider=True)


def _is_integer(kind: Type) -> bool:
    return kind.name[0] in "su"


def _from_integer(op: Instruction, value: str, source: Type, to: Type) -> str:
    if _is_integer(to):
        return f"emu::saturate<{to.cpp}>({value})" if op.take("sat") else value
    rounding = _take_rounding(op, "rn", "rz", "rm", "rp")
    if to is _F64:
        return f"emu::integer_to_double({value}, {rounding})"
    return _narrowed([f"emu::to_odd_double({value})"], to, rounding)


def _from_floats(op: Instruction, values: list[str], source: Type, to: Type) -> str:
    flushes = op.take("ftz")
    if flushes and source is _F32:
        values = [flushed(each, source) for each in values]
    if _is_integer(to) or {"rni", "rzi", "rmi", "rpi"} & {*op.modifiers}:
        rounding = _take_rounding(op, "rni", "rzi", "rmi", "rpi")
        values = [f"emu::round_to_integer({each}, {rounding})" for each in values]
    if _is_integer(to):
        op.ignore("sat")
        return f"emu::float_to_integer<{to.cpp}, {source.bits}>({values[0]})"
    if clamp := op.take("sat", "relu"):
        function = "clamp_to_unit" if clamp == "sat" else "relu"
        values = [f"emu::{function}({each})" for each in values]
    if to is _F64:
        return values[0]
    loses_bits = to.name == "tf32" or to.bits // len(values) < source.bits // elements_in(source)
    rounding = "emu::Rounding::nearest"
    if loses_bits or {*ROUNDINGS} & {*op.modifiers}:
        rounding = _take_rounding(op, *ROUNDINGS)
    value = _narrowed(values, to, rounding, cpp_bool(op.take("satfinite")))
    return flushed(value, to) if flushes and to is _F32 else value


def _narrowed(values: list[str], to: Type, *how: str) -> str:
    bits = packed(values, to, *how)
    return f"__builtin_bit_cast(float, {bits})" if to is _F32 else bits


def _take_rounding(op: Instruction, *choices: str) -> str:
    if rounding := op.take(*choices):
        return f"emu::Rounding::{ROUNDINGS[rounding.removesuffix('i')]}"
    raise UntranslatableError(f"{op.opcode} has to say how it rounds, as with .{choices[0]}")
