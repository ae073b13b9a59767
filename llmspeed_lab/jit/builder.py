"""Builds one recipe with `torch.utils.cpp_extension.load`, whose habits it keeps in check.

It reads its tools from the environment and from module variables, and puts their paths into
shell commands unquoted. So each build folder gets links with plain names to those tools, and for
the time of the build the settings hold just these names, which ninja resolves in that folder.
"""

import os
import re
import shlex
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch.utils import cpp_extension

from llmspeed_lab.jit.diagnostics import ToolFailed
from llmspeed_lab.jit.linking import debug_information, link_flags
from llmspeed_lab.jit.recipes import LIBRARY_NAME, Recipe
from llmspeed_lab.jit.sources import write_sources
from llmspeed_lab.jit.toolchain import find_ninja

# What stands in cpp_extension's variables during a build.
REPLACEMENTS = {
    "CUDA_HOME": "toolkit",
    # It would add torch's libraries, which are slow to link, and of which a kernel needs nothing.
    "_prepare_ldflags": lambda flags, *_: flags,
    "get_cxx_compiler": lambda: "./host-compiler",
    # It warns of a clash with torch's C++ ABI, which a plain C launcher cannot have.
    "get_compiler_abi_compatibility_and_version": lambda _: None,
}
_NVCC_LOG = "nvcc.log"


def build_and_load(recipe: Recipe, folder: Path, log: Path) -> list[Path]:
    """Build in the empty `folder`. Returns the library, loaded once, and what belongs beside it."""
    write_sources(recipe.files, folder)
    source = folder / next(iter(recipe.files))
    _link_tools(recipe, folder)
    flags = [*map(_for_ninja, recipe.flags)]

    with _settings.applied():
        try:
            built = cpp_extension.load(
                # load() skips a name that it has tried before, even in vain.
                name=re.sub(r"\W", "_", folder.name),
                sources=[str(source)],
                extra_cflags=[] if recipe.toolkit else flags,
                extra_cuda_cflags=[*flags, "-ccbin", _for_ninja(recipe.compiler.path)],
                extra_ldflags=[*map(_for_ninja, link_flags(recipe))],
                build_directory=str(folder),
                is_python_module=False,
            )
        except (RuntimeError, OSError, subprocess.SubprocessError) as error:
            raise ToolFailed(f"{error}\n{error.__cause__ or ''}\n") from None
    report = (folder / _NVCC_LOG).read_bytes() if recipe.toolkit else b""
    log.write_bytes(_commands(folder) + report)
    library = Path(built).rename(folder / LIBRARY_NAME)
    return [library, *debug_information(library, recipe.compiler)]


def _link_tools(recipe: Recipe, folder: Path) -> None:
    """Make the links that the settings name."""
    # A script, not a link: compilers look at the name by which they are called.
    _write_script(folder / "host-compiler", f'exec {shlex.quote(str(recipe.compiler.path))} "$@"')
    if recipe.toolkit:
        (folder / "toolkit").symlink_to(recipe.toolkit.home)
        # load() drops what a build that succeeds has said, and ptxas's warnings with it.
        keep_output = f"2>{_NVCC_LOG}; status=$?; cat {_NVCC_LOG} >&2; exit $status"
        _write_script(folder / "nvcc", f'toolkit/bin/nvcc "$@" {keep_output}')


def _write_script(path: Path, command: str) -> None:
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)


def _for_ninja(word: str | Path) -> str:
    return shlex.quote(str(word)).replace("$", "$$")


def _commands(folder: Path) -> bytes:
    listing = [str(find_ninja()), "-t", "commands"]
    return subprocess.run(listing, cwd=folder, capture_output=True, check=False).stdout


class _Settings:
    """The process-wide settings that load() reads, changed for as long as any thread builds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._builds = 0
        self._changes = ExitStack()

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            if self._builds == 0:
                self._change()
            self._builds += 1
        try:
            yield
        finally:
            with self._lock:
                self._builds -= 1
                if self._builds == 0:
                    self._changes.close()

    def _change(self) -> None:
        path = os.pathsep.join([os.environ.get("PATH", os.defpath), str(find_ninja().parent)])
        for name, value in {"PATH": path, "CC": None, "PYTORCH_NVCC": "./nvcc"}.items():
            self._changes.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        for name, replacement in REPLACEMENTS.items():
            self._changes.callback(setattr, cpp_extension, name, getattr(cpp_extension, name))
            setattr(cpp_extension, name, replacement)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


_settings = _Settings()
