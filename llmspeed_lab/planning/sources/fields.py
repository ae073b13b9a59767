"""Named values from a file. One that is missing or absurd is reported by its name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from llmspeed_lab.checks import brief, label, whole
from llmspeed_lab.errors import InputError

MAX_LAYERS = 1024
_MAX_COUNT = 10**9


@dataclass(frozen=True)
class Fields:
    """Where a method takes several names, they are spellings of one field, the usual one first."""

    values: Mapping[str, Any]
    origin: str  # for messages
    prefix: str = ""  # what the file puts before each name
    spellings: Mapping[str, str] = field(default_factory=dict)  # of names that it has otherwise

    def name_of(self, *names: str) -> str | None:
        return next((name for name in names if self.values.get(name) is not None), None)

    def get(self, *names: str) -> Any:
        name = self.name_of(*names)
        return self.values[name] if name else None

    def count(self, *names: str, most: int = _MAX_COUNT) -> int:
        name = self._required(*names)
        return self._whole(name, self.values[name], 1, most)

    def optional(self, *names: str) -> int:
        """0 if it is absent."""
        name = self.name_of(*names)
        return self._whole(name, self.values[name], 0) if name else 0

    def per_layer(self, layers: int, *names: str, usual: int | None = None) -> list[int]:
        """From one number for all the layers, or a list."""
        if usual is not None and not self.name_of(*names):
            return [usual] * layers
        name = self._required(*names)
        if isinstance(self.values[name], list | tuple):
            return [self._whole(name, each, 0) for each in self.listed(layers, name)]
        return [self.optional(name)] * layers

    def listed(self, layers: int, name: str) -> list[Any]:
        value = self.values[self._required(name)]
        if not isinstance(value, list | tuple | str) or len(value) != layers:
            raise self.wrong(name, f"have an entry for each of the {layers} layers")
        return list(value)

    def items(self, name: str) -> list[Any]:
        """A list of any length, which is empty if it is absent."""
        if not isinstance(value := self.get(name) or [], list | tuple):
            raise self.wrong(name, "be a list")
        return list(value)

    def nested(self, name: str) -> "Fields":
        """An object inside this one, which is empty if it is absent."""
        values = self.get(name) or {}
        if not isinstance(values, Mapping):
            raise self.wrong(name, "be an object")
        return Fields(values, self.origin, f"{self.spelled(name)}.")

    def missing(self, name: str) -> InputError:
        return InputError(f"{self.origin} has no {self.spelled(name)}, which is needed")

    def wrong(self, name: str, need: str, item: Any = None) -> InputError:
        """`item` is the part of the value that is at fault, if not all of it is."""
        value = brief(self.values.get(name) if item is None else item)
        return InputError(f"{self.spelled(name)} in {self.origin} is {value}, but must {need}")

    def _required(self, *names: str) -> str:
        if name := self.name_of(*names):
            return name
        raise self.missing(names[0])

    def spelled(self, name: str) -> str:
        return self.spellings.get(name, self.prefix + label(str(name)))

    def _whole(self, name: str, value: Any, least: int, most: int = _MAX_COUNT) -> int:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return whole(f"{self.spelled(name)} in {self.origin}", value, least, most)
