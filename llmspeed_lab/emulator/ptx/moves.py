"""Moving, comparing and selecting values, and the instructions that steer a thread."""

from llmspeed_lab.emulator.ptx.floats import flushed, values_of
from llmspeed_lab.emulator.ptx.instruction import Definitions, Instruction
from llmspeed_lab.emulator.ptx.integers import BIT_TYPES, INTEGER_TYPES
from llmspeed_lab.emulator.ptx.registers import PREDICATE, TYPES, U32, Type
from llmspeed_lab.emulator.ptx.syntax import elements_of

DEFINITIONS = Definitions()
_VALUE_TYPES = (*BIT_TYPES, *INTEGER_TYPES, "f32", "f64")
_ORDERED = {
    "eq": "{0} == {1}",
    "ne": "({0} < {1} || {0} > {1})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
}
_UNSIGNED = {"lo": _ORDERED["lt"], "ls": _ORDERED["le"], "hi": _ORDERED["gt"], "hs": _ORDERED["ge"]}
_HAS_NAN = "__builtin_isunordered({0}, {1})"
_UNORDERED = {f"{name}u": f"({_HAS_NAN} || {formula})" for name, formula in _ORDERED.items()}
_UNORDERED |= {"nan": _HAS_NAN, "num": f"!{_HAS_NAN}"}
_CONNECTIVES = {"and": "&", "or": "|", "xor": "^"}


@DEFINITIONS.of("mov")
def _move(op: Instruction) -> str:
    """With a list in braces on one side, it packs or unpacks, the low part first."""
    kind = op.take_type(*_VALUE_TYPES, "pred")
    results, sources = (elements_of(each) for each in op.arguments(2))
    if len(results) == len(sources) == 1:
        return op.write(results[0], kind, op.read(sources[0], kind))
    if len(results) == 1:
        part = _part_of(op, kind, len(sources))
        parts = (f"uint64_t({op.read(s, part)}) << {part.bits * i}" for i, s in enumerate(sources))
        return op.write(results[0], kind, " | ".join(parts))
    part = _part_of(op, kind, len(results))
    writes = (op.write(each, part, f"whole_ >> {part.bits * i}") for i, each in enumerate(results))
    return f"const auto whole_ = {op.read(sources[0], kind)}; {' '.join(writes)}"


def _part_of(op: Instruction, whole: Type, parts: int) -> Type:
    if whole.name not in BIT_TYPES or parts not in (2, 4) or whole.bits // parts < TYPES["b8"].bits:
        raise op.lacking()
    return TYPES[f"b{whole.bits // parts}"]


@DEFINITIONS.of("setp")
def _compare(op: Instruction) -> str:
    """`p|q` gets the outcome and its opposite, each joined to one more predicate if it is given."""
    kind, connective = op.take_type(*_VALUE_TYPES, "f16", "bf16"), op.take(*_CONNECTIVES)
    results, *sources = op.arguments(4 if connective else 3)
    values = [op.read(each, kind) for each in sources[:2]]
    formulas = _ORDERED | _UNSIGNED
    if "f" in kind.name:
        formulas, values = _ORDERED | _UNORDERED, [values_of(each, kind)[0] for each in values]
        if op.take("ftz"):
            values = [flushed(each, kind) for each in values]
    outcome = formulas[op.require(*formulas)].format(*values)
    other = op.read(sources[2], PREDICATE) if connective else "true"
    writes = (
        op.write(name.strip(), PREDICATE, f"{value} {_CONNECTIVES[connective or 'and']} other_")
        for name, value in zip(results.split("|"), ("holds_", "!holds_"), strict=False)
    )
    return f"const bool holds_ = {outcome}, other_ = {other}; {' '.join(writes)}"


@DEFINITIONS.of("selp")
def _select(op: Instruction) -> str:
    kind = op.take_type(*_VALUE_TYPES)
    result, a, b, condition = op.arguments(4)
    choice = f"{op.read(condition, PREDICATE)} ? {op.read(a, kind)} : {op.read(b, kind)}"
    return op.write(result, kind, choice)


@DEFINITIONS.of("trap")
def _trap(op: Instruction) -> str:
    op.arguments(0)
    return "::__trap();"


@DEFINITIONS.of("nanosleep")
def _sleep(op: Instruction) -> str:
    op.require("u32")
    return f"::__nanosleep({op.read(op.arguments(1)[0], U32)});"
