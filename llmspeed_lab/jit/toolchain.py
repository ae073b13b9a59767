"""Finds the host's tools: a C++ compiler and ninja."""

import functools
import os
import platform
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from llmspeed_lab.errors import SetupError

Version = tuple[int, int]

_OLDEST_COMPILERS = {"g++": 11, "clang++": 14}  # for C++20's std::bit_cast
_GCC_MACROS = "g++", ("__GNUC__", "__GNUC_MINOR__")
_CLANG_MACROS = "clang++", ("__clang_major__", "__clang_minor__")


@dataclass(frozen=True)
class HostCompiler:
    path: Path
    kind: str  # "g++" or "clang++"
    version: Version
    for_mac: bool = False  # its libraries are Mach-O, and not ELF

    def __str__(self) -> str:
        return f"{self.kind} {dotted(self.version)}"


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def check_platform() -> None:
    if platform.system() == "Windows":
        raise SetupError("the kernels do not build on Windows itself: install under WSL2")


def find_ninja() -> Path:
    ninja = find_program("ninja")
    if ninja is None:
        raise SetupError("ninja, which runs the builds, is missing: run `pip install ninja`")
    return ninja


def find_host_compiler() -> HostCompiler:
    """The compiler that CXX names, or else the first of c++, g++ and clang++."""
    check_platform()
    return compiler_named(os.environ.get("CXX", ""))


def older_compilers(compiler: HostCompiler) -> dict[int, Path]:
    """Those installed beside it as g++-12 is, newest first. None if CXX has made the choice."""
    if os.environ.get("CXX"):
        return {}
    versions = reversed(range(_OLDEST_COMPILERS[compiler.kind], compiler.version[0]))
    return {each: path for each in versions if (path := find_program(f"{compiler.kind}-{each}"))}


@functools.cache
def compiler_named(name: str) -> HostCompiler:
    programs = [name] if name else ["c++", "g++", "clang++"]
    path = next(filter(None, map(find_program, programs)), None)
    macros = output_of(path, "-dM", "-E", "-x", "c++", os.devnull) if path else ""
    kind, names = _CLANG_MACROS if "__clang__" in macros else _GCC_MACROS
    major, minor = (re.search(rf"#define {each} (\d+)", macros) for each in names)
    if path is None or major is None or minor is None:
        fault = f"CXX is {name!r}, which is no C++ compiler" if name else "no C++ compiler"
        raise SetupError(
            f"{fault}: install g++ or clang++ (`apt install g++`, or `xcode-select --install` "
            "on a Mac)"
        )
    compiler = HostCompiler(path, kind, (int(major[1]), int(minor[1])), "__MACH__" in macros)
    if compiler.version[0] < _OLDEST_COMPILERS[kind]:
        raise SetupError(
            f"{compiler} is too old: install version {_OLDEST_COMPILERS[kind]} or later, "
            "and name it in CXX"
        )
    return compiler


def program_folders() -> list[str]:
    """A Jupyter kernel's PATH often lacks its own environment, so look there too."""
    return [sysconfig.get_path("scripts"), *os.get_exec_path()]


def find_program(name: str) -> Path | None:
    found = shutil.which(name, path=os.pathsep.join(program_folders()))
    return Path(found).absolute() if found else None


def output_of(program: Path, *arguments: str) -> str:
    """All that it prints; nothing if it cannot be run."""
    try:
        finished = subprocess.run(
            [program, *arguments], capture_output=True, text=True, errors="replace", check=False
        )
    except OSError:
        return ""
    return finished.stdout + finished.stderr
