"""A reader's `-D` and `-I`."""

import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from llmspeed_lab.errors import InputError

Macros = Mapping[str, str | int | float]
Folders = Iterable[str | os.PathLike[str]] | str | os.PathLike[str]

_MACRO_NAME = re.compile(r"[A-Za-z_]\w*(?:\([\w,. ]*\))?", re.ASCII)


@dataclass(frozen=True)
class Options:
    defines: tuple[tuple[str, str], ...] = ()
    include: tuple[Path, ...] = ()

    @classmethod
    def checked(cls, defines: Macros | None, include: Folders) -> "Options":
        if not isinstance(defines, Mapping | None):
            raise InputError(f"defines is a {type(defines).__name__}, but must be a dict")
        is_one = isinstance(include, str | os.PathLike) or not isinstance(include, Iterable)
        return cls(
            tuple(_macro(name, value) for name, value in (defines or {}).items()),
            tuple(map(_folder, [include] if is_one else include)),  # type: ignore[arg-type]
        )

    @property
    def directives(self) -> str:
        """They go just before the source. As flags, a name like `T` would break CUDA's headers."""
        return "".join(
            f"#undef {name.partition('(')[0]}\n#define {name} {value}\n"
            for name, value in self.defines
        )


NO_OPTIONS = Options()


def parse_defines(flags: Iterable[str]) -> dict[str, str]:
    """`NAME=VALUE`, or as for a compiler, `NAME` for `NAME=1`."""
    parts = (flag.partition("=") for flag in flags)
    return {name: value if equals else "1" for name, equals, value in parts}


def _macro(name: object, value: object) -> tuple[str, str]:
    if not isinstance(name, str) or not _MACRO_NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot be the name of a macro")
    if isinstance(value, numbers.Integral):  # True is 1, which `#if` understands
        return name, str(int(value))
    if not isinstance(value, str | numbers.Real):
        raise InputError(f"{name} is a {type(value).__name__}, but must be a number or C++ text")
    if re.search(r"[\r\n\0]|\\\s*$", str(value)):
        raise InputError(f"{name} is {value!r}, but must be one line")
    return name, str(value)


def _folder(folder: object) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"include has a {type(folder).__name__}, but must be a list of folders")
    if not os.path.isdir(path := os.path.expanduser(folder)):
        raise InputError(f"cannot include from {folder}: it is not a folder")
    return Path(path).resolve()
