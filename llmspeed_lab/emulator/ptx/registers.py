"""What an instruction's arguments stand for: C++ operands, PTX's own registers, and constants."""

import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmspeed_lab.emulator.ptx.special_registers import special_register
from llmspeed_lab.emulator.ptx.syntax import UntranslatableError


class Operand(NamedTuple):
    """One `[name] "constraint"(expression)` of an `asm` statement."""

    constraint: str
    expression: str
    name: str | None = None


class Type(NamedTuple):
    name: str
    bits: int
    cpp: str  # narrow floats are held as their bits

    @property
    def is_signed(self) -> bool:
        return self.name[0] == "s"

    @property
    def unsigned(self) -> "Type":
        return TYPES[f"u{self.bits}"]


TYPES = {
    name: Type(name, bits, cpp)
    for name, bits, cpp in [
        *((f"{kind}{bits}", bits, f"uint{bits}_t") for kind in "bu" for bits in (8, 16, 32, 64)),
        *((f"s{bits}", bits, f"int{bits}_t") for bits in (8, 16, 32, 64)),
        *((name, 16, "uint16_t") for name in ("f16", "bf16", "e4m3x2", "e5m2x2")),
        *((name, 32, "uint32_t") for name in ("f16x2", "bf16x2", "tf32")),
        ("f32", 32, "float"),
        ("f64", 64, "double"),
        ("pred", 1, "bool"),
    ]
}
B32, S32, U16, U32, U64 = (TYPES[name] for name in ("b32", "s32", "u16", "u32", "u64"))
PREDICATE = TYPES["pred"]

# For each constraint: the bits of its register, and what C++ may put there.
_CONSTRAINTS = {
    "h": (16, "a 16-bit integer"),
    "r": (32, "a 32-bit integer"),
    "l": (64, "a 64-bit integer or a pointer"),
    "f": (32, "a float"),
    "d": (64, "a double"),
    "n": (0, "an integer constant"),
}
_TERM = re.compile(
    r"""
      0[fF](?P<f32>[0-9a-fA-F]{8}) | 0[dD](?P<f64>[0-9a-fA-F]{16})
    | (?P<real>\d+\.\d*(?:[eE][-+]?\d+)? | \d+[eE][-+]?\d+)
    | (?P<integer>0[xXbB][0-9a-fA-F]+ | \d+) U?
    | (?P<name>[\w$%.]+) | [^-+*/()<>&|^~!\s]
    """,
    re.VERBOSE,
)
# With no call or assignment in it, so that it may be evaluated any number of times.
_ELEMENT = re.compile(
    r"(?!.*(?:\+\+|--))(?P<array>(?:[\w. ]|->|\[[^][()=]*\])+)\[ *(?P<index>0|[1-9]\d*) *\] *"
)
_MOST_REGISTERS = 4096


@dataclass
class _Register:
    variable: str
    bits: int  # 0 for a constant
    writable: bool = True
    operand: Operand | None = None
    is_named: bool = False  # by the C++ so far

    def element(self) -> tuple[tuple[str, str], int] | None:
        """Its constraint and array, and its index, if it is an operand like `a[i][2]`."""
        if self.operand and (found := _ELEMENT.fullmatch(self.operand.expression)):
            return (self.operand.constraint, found["array"]), int(found["index"])
        return None


class Registers:
    """The names that are known at some point of a statement."""

    def __init__(
        self, outputs: Sequence[Operand], inputs: Sequence[Operand], *, instructions: int
    ) -> None:
        self._operands = {
            f"%{number}": _bind(number, operand, is_output=number < len(outputs))
            for number, operand in enumerate([*outputs, *inputs])
            if not operand.constraint.isdigit()
        }
        self._scopes = ChainMap({**self._operands})
        self._is_one_instruction = instructions == 1
        self._in_place: set[str] = set()
        self._locals: list[str] = []
        # An input whose constraint is an output's number starts that output off.
        for number, operand in enumerate(inputs, start=len(outputs)):
            if operand.constraint.isdigit():
                output = self._scopes[f"%{number}"] = self._find(f"%{operand.constraint}")
                self._locals.append(f"{output.variable} = ({operand.expression});")

    def open_scope(self) -> None:
        self._scopes = self._scopes.new_child()

    def close_scope(self) -> None:
        if len(self._scopes.maps) == 1:
            raise UntranslatableError("the emulator lacks PTX braces that another asm has opened")
        self._scopes = self._scopes.parents

    def declare(self, declarator: str, type_name: str) -> None:
        """`r`, or `r<3>` for r0 to r2. They start as NaN, like all that is undefined here."""
        several = re.fullmatch(r"(.+)<(\d{1,4})>", declarator)
        names = [f"{several[1]}{i}" for i in range(int(several[2]))] if several else [declarator]
        if type_name not in TYPES or len(self._locals) + len(names) > _MOST_REGISTERS:
            raise UntranslatableError(f"the emulator lacks `.reg .{type_name} {declarator}`")
        bits = TYPES[type_name].bits
        held_as = "bool" if bits == 1 else f"uint{bits}_t"
        for name in names:
            self._scopes[name] = _Register(f"register{len(self._locals)}_", bits)
            self._locals.append(f"{held_as} {self._scopes[name].variable} = -1;")

    def declarations(self) -> str:
        """To come before the instructions, once they have all been translated."""
        operands = (
            _declare(each, each.operand)
            for name, each in self._operands.items()
            if each.operand and (each.is_named or name not in self._in_place)
        )
        return " ".join([*operands, *self._locals])

    def read(self, argument: str, kind: Type, *, may_be_wider: bool = False) -> str:
        if kind is PREDICATE and argument.startswith("!"):
            return f"!{self.read(argument[1:].strip(), kind)}"
        if not self.is_register(argument):
            return self._constant(argument, kind)
        register = self._sized(argument, kind, may_be_wider)
        if register.bits == kind.bits:
            return f"__builtin_bit_cast({kind.cpp}, {register.variable})"
        whole = f"__builtin_bit_cast(uint{register.bits}_t, {register.variable})"
        return f"__builtin_bit_cast({kind.cpp}, {kind.unsigned.cpp}({whole}))"

    def write(self, argument: str, kind: Type, value: str, *, may_be_wider: bool = False) -> str:
        if argument == "_":
            return f"(void)({value});"
        register, value = self._sized(argument, kind, may_be_wider), f"{kind.cpp}({value})"
        if not register.writable:
            raise UntranslatableError(f"`{argument}` is written, but is not an output")
        if register.bits != kind.bits:
            bits = value if kind.is_signed else f"__builtin_bit_cast({kind.unsigned.cpp}, {value})"
            value = f"uint{register.bits}_t({bits})"
        return (
            f"{register.variable} = __builtin_bit_cast(__typeof__({register.variable}), {value});"
        )

    def runs(self, arguments: list[str]) -> list[list[str]]:
        """The arguments, in runs of operands that are neighbours in an array: a[0], a[1], ..."""
        runs: list[list[str]] = []
        expected = None
        for argument in arguments:
            register = self._scopes.get(argument)
            element = register.element() if register else None
            if element is None or element != expected:
                runs.append([])
            runs[-1].append(argument)
            expected = element and (element[0], element[1] + 1)
        return runs

    def in_place(self, run: list[str], *, written: bool) -> str | None:
        """A pointer by which the runtime can use these 32-bit operands with no copy, if it can."""
        first, last = self._scopes.get(run[0]), self._scopes.get(run[-1])
        if not (first and first.operand and last and last.operand and first.bits == B32.bits):
            return None
        if not first.writable and (written or not self._is_one_instruction):
            return None  # an earlier instruction may have written an input's variable as an output
        if len(run) == 1:
            return f"(uint32_t*)&{self._find(run[0]).variable}"
        self._in_place.update(run)
        ends = f"{first.operand.expression}, {last.operand.expression}"
        return f"emu::neighbours<'{first.operand.constraint[-1]}'>({ends}, {len(run)})"

    def address(self, argument: str) -> str:
        """`register`, or `register + constant`, as a 64-bit number."""
        base, _, offset = (part.strip() for part in argument.partition("+"))
        if not self.is_register(base):
            return self._constant(argument, U64)
        kind = U64 if self._find(base).bits == U64.bits else U32
        distance = f" + {self._constant(offset, kind)}" if offset else ""
        return f"uint64_t({self.read(base, kind)}{distance})"

    def is_register(self, argument: str) -> bool:
        return argument in self._scopes and self._scopes[argument].bits > 0

    def is_predicate(self, argument: str) -> bool:
        name = argument.lstrip("! ")
        return name in self._scopes and self._scopes[name].bits == PREDICATE.bits

    def _find(self, name: str) -> _Register:
        if name not in self._scopes:
            raise UntranslatableError(f"`{name}` is no operand or register of this asm statement")
        self._scopes[name].is_named = True
        return self._scopes[name]

    def _sized(self, name: str, kind: Type, may_be_wider: bool) -> _Register:
        register = self._find(name)
        if register.bits != kind.bits and not (may_be_wider and register.bits > kind.bits):
            raise UntranslatableError(
                f"`{name}` has {register.bits} bits, where .{kind.name} needs {kind.bits}"
            )
        return register

    def _constant(self, argument: str, kind: Type) -> str:
        """A special register, a literal, or arithmetic on literals and "n" operands."""
        if special := special_register(argument):
            return f"{kind.cpp}({special})"
        value = _TERM.sub(self._term, argument)
        if not value:
            raise UntranslatableError("an argument is missing")
        if kind.name[0] == "b" and kind.bits >= U32.bits and re.search(r"^-?0[fFdD]|\.", argument):
            return f"__builtin_bit_cast({kind.cpp}, {TYPES[f'f{kind.bits}'].cpp}({value}))"
        return f"(({kind.cpp})({value}))"

    def _term(self, term: re.Match[str]) -> str:
        if term["f32"]:
            return f"__builtin_bit_cast(float, 0x{term['f32']}u)"
        if term["f64"]:
            return f"__builtin_bit_cast(double, 0x{term['f64']}ull)"
        if term["integer"] or term["real"]:
            return term["real"] or f"{term['integer']}ll"
        if not term["name"] or self._find(term["name"]).bits:
            raise UntranslatableError(f"`{term.string}` is neither a register nor a constant")
        return self._find(term["name"]).variable


def _bind(number: int, operand: Operand, *, is_output: bool) -> _Register:
    letter = operand.constraint.lstrip("=+&")
    if letter not in _CONSTRAINTS or is_output != operand.constraint.startswith(("=", "+")):
        role = "an output" if is_output else "an input"
        raise UntranslatableError(f"{role} of device code cannot be '{operand.constraint}'")
    return _Register(f"operand{number}_", _CONSTRAINTS[letter][0], is_output, operand)


def _declare(register: _Register, operand: Operand) -> str:
    letter, name = operand.constraint[-1], register.variable
    binding = "auto&" if register.writable else "constexpr auto" if letter == "n" else "const auto"
    complaint = f"the asm constraint '{letter}' takes {_CONSTRAINTS[letter][1]}"
    check = f"static_assert(emu::fits_constraint<'{letter}', __typeof__({name})>, \"{complaint}\");"
    return f"{binding} {name} = ({operand.expression}); {check}"
