"""Translates one `asm` statement."""

import functools
import json
import re
import zlib
from collections.abc import Sequence

from llmspeed_lab.emulator.ptx import (
    barriers,
    conversions,
    copies,
    floats,
    integers,
    matrices,
    memory,
    moves,
    warps,
)
from llmspeed_lab.emulator.ptx.instruction import Definition, Instruction
from llmspeed_lab.emulator.ptx.registers import PREDICATE, Operand, Registers
from llmspeed_lab.emulator.ptx.syntax import UntranslatableError, pieces_of, split_list

_DEFINITIONS: dict[str, Definition] = {
    name: definition
    for module in (barriers, conversions, copies, integers, matrices, memory, moves, warps)
    for name, definition in module.DEFINITIONS.items()
}
_LONGEST_NAME = max(name.count(".") for name in _DEFINITIONS) + 1


@functools.lru_cache(maxsize=512)  # every build meets the same statements in the lab's headers
def translate(
    template: str,
    outputs: tuple[Operand, ...],
    inputs: tuple[Operand, ...],
    *,
    arch: int,
    extended: bool = True,
) -> str:
    """One line of C++ to stand for `asm(template : outputs : inputs)`, without its semicolon.

    A statement is `extended` if it has a colon. What cannot be translated becomes an error of the
    compiler's, but as with ptxas, only in a function that is used.
    """
    if extended:
        template = _number_operands(template, [*outputs, *inputs])
    try:
        body = _translate(template, outputs, inputs, arch)
    except UntranslatableError as error:
        name = f"untranslatable_{zlib.crc32(str(error).encode()):x}_"
        complaint = f"__attribute__((error({json.dumps(str(error))})))"
        body = f"extern void {name}() noexcept {complaint}; {name}();"  # or clang ignores it
    return f"do {{ {body} }} while (0)"


def _number_operands(template: str, operands: Sequence[Operand]) -> str:
    """Undoes C++'s escapes, and leaves `%0` and so on as the operands' names."""
    escapes = {f"%[{each.name}]": f"%{number}" for number, each in enumerate(operands)}
    escapes |= {"%%": "%", "%=": "", "%{": "{", "%}": "}", "%|": "|"}
    return re.sub(r"%(?:\[\w+\]|[%={}|])", lambda each: escapes.get(each[0], each[0]), template)


def _translate(ptx: str, outputs: Sequence[Operand], inputs: Sequence[Operand], arch: int) -> str:
    pieces = list(pieces_of(ptx))
    registers = Registers(outputs, inputs, instructions=sum(bool(p["opcode"]) for p in pieces))
    names = [piece["label"] for piece in pieces if piece["label"]]
    labels = {name: f"label{number}_" for number, name in enumerate(names)}
    if len(labels) < len(names):
        raise UntranslatableError("the emulator lacks two labels of one name in an asm statement")

    code, follows_label = [], False
    for piece in pieces:
        if piece["opening"]:
            registers.open_scope()
        elif piece["closing"]:
            registers.close_scope()
        elif piece["type"]:
            for declarator in split_list(piece["names"]):
                registers.declare(declarator, piece["type"])
        elif piece["label"]:
            code.append(f"{labels[piece['label']]}:;")
            follows_label = True
        elif piece["opcode"]:
            instruction = Instruction(
                piece["opcode"], piece["arguments"], registers, arch, follows_label=follows_label
            )
            guard = f"if ({registers.read(piece['guard'], PREDICATE)}) " if piece["guard"] else ""
            code.append(f"{guard}{{ {_define(instruction, labels)} }}")
    local_labels = f"__label__ {', '.join(labels.values())}; " if labels else ""
    return f"{local_labels}{registers.declarations()} {' '.join(code)}"


def _define(instruction: Instruction, labels: dict[str, str]) -> str:
    if instruction.name == "bra":
        instruction.ignore("uni")
        (target,) = instruction.arguments(1)
        if target not in labels:
            raise UntranslatableError(f"the emulator lacks branches out of an asm, as to {target}")
        cpp = f"goto {labels[target]};"
    else:
        cpp = _definition_of(instruction)(instruction)
    if instruction.modifiers:
        raise instruction.lacking()
    return cpp


def _definition_of(instruction: Instruction) -> Definition:
    """Also moves the modifiers that are part of the instruction's name into that name."""
    words = [instruction.name, *instruction.modifiers]
    if instruction.name in floats.DEFINITIONS and words[-1] in floats.FLOAT_TYPES:
        return floats.DEFINITIONS[instruction.name]
    for length in range(_LONGEST_NAME, 0, -1):
        name = ".".join(words[:length])
        if name in _DEFINITIONS:
            instruction.name, instruction.modifiers = name, words[length:]
            return _DEFINITIONS[name]
    raise instruction.lacking()
