"""Inline PTX on the emulator: an `asm` statement becomes C++, one piece for each instruction.

`statement` binds the operands and follows the text. The modules that it lists define the
instructions, mostly as calls of what `include/inline_ptx.h` declares.
"""

from llmspeed_lab.emulator.ptx.registers import Operand
from llmspeed_lab.emulator.ptx.statement import translate

__all__ = ["Operand", "translate"]
