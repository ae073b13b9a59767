"""Arithmetic on integers, bits and predicates."""

from llmspeed_lab.emulator.ptx.instruction import Definitions, Instruction, cpp_bool
from llmspeed_lab.emulator.ptx.registers import S32, TYPES, U32

DEFINITIONS = Definitions()
INTEGER_TYPES = tuple(f"{kind}{bits}" for kind in "us" for bits in (16, 32, 64))
BIT_TYPES = ("b16", "b32", "b64")

# Sums and products are taken unsigned, to wrap as the hardware's do.
_FORMULAS = {
    "add": "uint64_t({0}) + {1}",
    "sub": "uint64_t({0}) - {1}",
    "div": "{0} / {1}",
    "rem": "{0} % {1}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} < {1} ? {1} : {0}",
    "neg": "-uint64_t({0})",
    "abs": "{0} < 0 ? -uint64_t({0}) : {0}",
}
_LOGIC = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}", "cnot": "!{0}"}


@DEFINITIONS.of(*_FORMULAS, *_LOGIC)
def _formula(op: Instruction) -> str:
    kind = (
        op.take_type(*INTEGER_TYPES) if op.name in _FORMULAS else op.take_type(*BIT_TYPES, "pred")
    )
    formula = (_FORMULAS | _LOGIC)["cnot" if op.opcode == "not.pred" else op.name]
    result, *sources = op.arguments(3 if "{1}" in formula else 2)
    value = formula.format(*(op.read(each, kind) for each in sources))
    if kind is S32 and op.name in ("add", "sub") and op.take("sat"):
        value = f"emu::saturate<int32_t>(int64_t({value}))"
    return op.write(result, kind, value)


@DEFINITIONS.of("mul", "mad")
def _multiply(op: Instruction) -> str:
    part, kind = op.require("lo", "hi", "wide"), op.take_type(*INTEGER_TYPES)
    result, a, b, *addends = op.arguments(4 if op.name == "mad" else 3)
    wide = "__int128_t" if kind.is_signed else "__uint128_t"
    value = f"{wide}({op.read(a, kind)}) * {op.read(b, kind)}"
    if part == "hi":
        value = f"({value} >> {kind.bits})"
    if part == "wide":
        if (doubled := f"{kind.name[0]}{2 * kind.bits}") not in TYPES:
            raise op.lacking()
        kind = TYPES[doubled]
    return op.write(result, kind, " + ".join([value, *(op.read(c, kind) for c in addends)]))


@DEFINITIONS.of("shl", "shr")
def _shift(op: Instruction) -> str:
    """By more than the register's width, it shifts everything out."""
    kind = op.take_type(*BIT_TYPES, *(INTEGER_TYPES if op.name == "shr" else ()))
    result, value, distance = op.arguments(3)
    wide, bits = "__int128_t" if kind.is_signed else "__uint128_t", op.read(distance, U32)
    direction = "<<" if op.name == "shl" else ">>"
    shifted = f"{wide}({op.read(value, kind)}) {direction} ({bits} < 64 ? {bits} : 64)"
    return op.write(result, kind, shifted)


@DEFINITIONS.of("shf")
def _funnel_shift(op: Instruction) -> str:
    direction, clamps = op.require("l", "r"), op.require("wrap", "clamp") == "clamp"
    return _on_words(op, f"::__funnelshift_{direction}{'c' * clamps}", sources=3)


@DEFINITIONS.of("lop3")
def _look_up_bits(op: Instruction) -> str:
    return _on_words(op, "emu::look_up_bits", sources=4)


@DEFINITIONS.of("prmt")
def _permute_bytes(op: Instruction) -> str:
    return _on_words(op, "emu::permute_bytes", sources=3)


def _on_words(op: Instruction, function: str, *, sources: int) -> str:
    kind = op.take_type("b32")
    result, *words = op.arguments(1 + sources)
    return op.write(result, kind, f"{function}({', '.join(op.read(each, kind) for each in words)})")


@DEFINITIONS.of("popc", "clz", "brev")
def _count_or_reverse(op: Instruction) -> str:
    kind = op.take_type("b32", "b64")
    result, value = op.arguments(2)
    call = f"::__{op.name}{'ll' * (kind.bits == 64)}({op.read(value, kind)})"
    return op.write(result, kind if op.name == "brev" else U32, call)


@DEFINITIONS.of("bfind")
def _find_highest_bit(op: Instruction) -> str:
    kind = op.take_type("u32", "u64")
    result, value = op.arguments(2)
    return op.write(result, U32, f"63 - ::__clzll({op.read(value, kind)})")


@DEFINITIONS.of("bfe")
def _extract_bits(op: Instruction) -> str:
    kind = op.take_type("u32", "s32", "u64", "s64")
    result, value, start, length = op.arguments(4)
    field = f"{op.read(start, U32)}, {op.read(length, U32)}"
    return op.write(result, kind, f"emu::extract_bits({op.read(value, kind)}, {field})")


@DEFINITIONS.of("bfi")
def _insert_bits(op: Instruction) -> str:
    kind = op.take_type("b32", "b64")
    result, bits, into, start, length = op.arguments(5)
    values = f"{op.read(bits, kind)}, {op.read(into, kind)}"
    field = f"{op.read(start, U32)}, {op.read(length, U32)}"
    return op.write(result, kind, f"emu::insert_bits({values}, {field})")


@DEFINITIONS.of("dp4a")
def _dot_product(op: Instruction) -> str:
    signs = ", ".join(cpp_bool(op.take_type("u32", "s32").is_signed) for _ in range(2))
    result, *sources = op.arguments(4)
    words = ", ".join(op.read(each, U32) for each in sources)
    return op.write(result, U32, f"emu::dot_bytes({words}, {signs})")
