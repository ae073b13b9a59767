"""Calls a reader's functions of `torch::Tensor`. include/tensor_functions.cuh is the other side."""

import ctypes
import itertools
import json
import struct
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from llmspeed_lab.core.layout import layout_key
from llmspeed_lab.emulator.runtime import one_call_at_a_time
from llmspeed_lab.errors import InputError
from llmspeed_lab.own.arguments import CType, pack_argument, unpack_number
from llmspeed_lab.own.contents import parameter_names
from llmspeed_lab.own.library import CALL, Library

_TO_PYTHON = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)
_SLOT = ctypes.c_char * 8


class ValueType(NamedTuple):
    """As lab::describe spells it."""

    name: str  # tensor, a dtype, str, list, optional, tuple, nothing or other
    items: tuple["ValueType", ...] = ()

    @classmethod
    def read(cls, words: Iterator[str]) -> "ValueType":
        name = next(words)
        count = int(next(words)) if name == "tuple" else int(name in ("list", "optional"))
        return cls(name, tuple(cls.read(words) for _ in range(count)))

    def __str__(self) -> str:
        return f"{self.name}[{', '.join(map(str, self.items))}]" if self.items else self.name


class TensorFunction:
    """Runs on the device of its tensors, which keep their strides. It has no gradient."""

    def __init__(
        self,
        library: Library,
        numbers: tuple[int, int],
        name: str,
        types: Sequence[ValueType],
        parameters: Sequence[str],
    ) -> None:
        """`numbers` are the launcher's and its own. A parameter is `name`, or `name=JSON`."""
        self._library, self._numbers, self.__name__ = library, numbers, name
        self._result, *parameter_types = types
        parts = [parameter.partition("=") for parameter in parameters]
        self._types = {part[0]: each for part, each in zip(parts, parameter_types, strict=True)}
        self._is_callable = not any("other" in str(each) for each in types)
        self._defaults = {name: json.loads(default) for name, _, default in parts if default}

    def __repr__(self) -> str:
        parameters = ", ".join(f"{name}: {each}" for name, each in self._types.items())
        result = "" if self._result.name == "nothing" else f" -> {self._result}"
        return f"{self.__name__}({parameters}){result}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # its results' shapes are known only by running it
            return torch.compiler.disable(self._call)(args, kwargs)
        return self._call(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self._is_callable:
            raise InputError(
                f"{self!r} has a C++ type that Python cannot pass: use tensors, numbers and "
                "strings, and vectors, optionals and returned tuples of those"
            )
        tensors: dict[str, torch.Tensor] = {}
        slots = b"".join(
            _pack(name, self._types[name], value, tensors)
            for name, value in self._bind(args, kwargs).items()
        )
        kernel, buffer = self._library.kernel_on(tensors), ctypes.create_string_buffer(slots)
        launcher, number = self._numbers
        params = CALL.pack(launcher, 0) + struct.pack("qP", number, ctypes.addressof(buffer))

        with one_call_at_a_time if kernel.target.emulated else nullcontext():
            loaded = kernel.library()
            loaded.lab_results.restype = ctypes.c_void_p
            try:
                self._library.launch(kernel, params, tensors)
                results = map(_SLOT.from_address, itertools.count(loaded.lab_results() or 0, 8))
                return _unpack(self._result, map(bytes, results), loaded)
            finally:
                loaded.lab_end_call()

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._types, args, strict=False))
        if odd := [name for name in kwargs if name in given or name not in self._types]:
            raise InputError(f"{self!r} got {odd[0]} twice, or has no such parameter")
        values = self._defaults | given | kwargs
        if len(args) > len(self._types) or len(values) < len(self._types):
            count = len(args) + len(kwargs)
            raise InputError(f"{self!r} takes {len(self._types)} arguments, but got {count}")
        return {name: values[name] for name in self._types}


def tensor_functions(library: Library, launcher: int) -> dict[str, TensorFunction]:
    """By their names in C++, and by those that a PYBIND11_MODULE gives them."""
    library.loaded.lab_tensor_functions.restype = ctypes.c_char_p
    with one_call_at_a_time:
        table = library.loaded.lab_tensor_functions().decode(errors="replace")
    rows = [line.split("\t") for line in table.splitlines()]
    hosts = library.contents.plain_host_functions
    declared = {address: hosts[name] for name, address, *_ in reversed(rows) if name in hosts}

    functions = {}
    for number, (name, address, described, *parameters) in enumerate(rows):
        words = iter(described.split())
        types = [ValueType.read(itertools.chain([first], words)) for first in words]
        if len(parameters) != len(types) - 1:
            parameters = parameter_names(declared.get(address), len(types) - 1)
        functions[name] = TensorFunction(library, (launcher, number), name, types, parameters)
    return functions


def _pack(name: str, kind: ValueType, value: Any, tensors: dict[str, torch.Tensor]) -> bytes:
    """Adds those that it meets to `tensors`."""
    match kind.name:
        case "tensor":
            layout_key(name, value)  # refuses what is no plain tensor, or wants a gradient
            tensors[name] = value
            return struct.pack("P", value._cdata)
        case "optional":
            packed = b"" if value is None else _pack(name, kind.items[0], value, tensors)
            return struct.pack("q", value is not None) + packed
        case "list" if isinstance(value, list | tuple):
            items = (_pack(f"{name}[{i}]", kind.items[0], x, tensors) for i, x in enumerate(value))
            return struct.pack("q", len(value)) + b"".join(items)
        case "str" if isinstance(value, str):
            text = value.encode()
            return struct.pack(f"{len(text) + 1}q", len(text), *text)
        case "list" | "str":
            raise InputError(f"{name} is a {type(value).__name__}, but must be a {kind.name}")
    return pack_argument(name, CType("number", kind.name), value)


def _unpack(kind: ValueType, slots: Iterator[bytes], library: ctypes.CDLL) -> Any:
    def count() -> int:
        return int(unpack_number("int64", next(slots)))

    match kind.name:
        case "nothing":
            return None
        case "tensor":
            return _TO_PYTHON(("lab_to_python", library))(count())
        case "optional":
            return _unpack(kind.items[0], slots, library) if count() else None
        case "list":
            return [_unpack(kind.items[0], slots, library) for _ in range(count())]
        case "tuple":
            return tuple(_unpack(item, slots, library) for item in kind.items)
        case "str":
            return bytes(count() % 256 for _ in range(count())).decode(errors="replace")
    return unpack_number(kind.name, next(slots))
