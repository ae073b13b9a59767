"""One instruction, as the function that defines it sees it."""

from collections.abc import Callable

from llmspeed_lab.emulator.ptx.registers import S32, TYPES, Registers, Type
from llmspeed_lab.emulator.ptx.syntax import UntranslatableError, split_list

HOPPER = 90


class Instruction:
    """A definition takes the modifiers that it knows. Any that is left over is an error."""

    def __init__(
        self, opcode: str, arguments: str, registers: Registers, arch: int, *, follows_label: bool
    ) -> None:
        self.opcode = "".join(opcode.split())
        self.name, *self.modifiers = self.opcode.split(".")
        self._arguments = split_list(arguments)
        self.registers = registers
        self.read, self.write = registers.read, registers.write
        self.follows_label = follows_label
        self._arch = arch

    def take(self, *choices: str) -> str:
        """The first of its modifiers that is among these, or "" if none is."""
        found = next((each for each in self.modifiers if each in choices), "")
        if found:
            self.modifiers.remove(found)
        return found

    def require(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise self.lacking()

    def take_type(self, *names: str) -> Type:
        return TYPES[self.require(*names or TYPES)]

    def ignore(self, *modifiers: str) -> None:
        """For those that mean nothing without caches, or where threads take turns."""
        self.modifiers = [each for each in self.modifiers if each not in modifiers]

    def arguments(self, least: int, most: int | None = None) -> list[str]:
        """Always `most` of them: those that are left out are ""."""
        most, given = most or least, len(self._arguments)
        if not least <= given <= most:
            expected = least if least == most else f"{least} to {most}"
            raise UntranslatableError(
                f"the emulator lacks {self.opcode} with {given} arguments: it takes {expected}"
            )
        return self._arguments + [""] * (most - given)

    def constant(self, argument: str) -> str:
        if self.registers.is_register(argument):
            raise UntranslatableError(f"{self.opcode} takes a constant for `{argument}`, as by 'n'")
        return self.read(argument, S32)

    def needs(self, arch: int, *, exactly: bool = False) -> None:
        if self._arch < arch or (exactly and self._arch != arch):
            needed = f"sm_{arch}a" if exactly else f"sm_{arch} or later"
            raise UntranslatableError(f"sm_{self._arch} lacks {self.opcode}, which needs {needed}")

    def lacking(self) -> UntranslatableError:
        return UntranslatableError(f"the emulator lacks the PTX instruction {self.opcode}")


Definition = Callable[[Instruction], str]  # gives C++ statements


class Definitions(dict[str, Definition]):
    """By the start of an opcode, such as `add` or `cp.async.bulk`."""

    def of(self, *names: str) -> Callable[[Definition], Definition]:
        def add(definition: Definition) -> Definition:
            self.update(dict.fromkeys(names, definition))
            return definition

        return add


def cpp_bool(value: object) -> str:
    return "true" if value else "false"
