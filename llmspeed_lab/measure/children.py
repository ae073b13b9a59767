"""Child processes that use the GPU, alone or under one of NVIDIA's tools."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmspeed_lab.errors import LabError
from llmspeed_lab.jit.toolkits import installed_toolkits
from llmspeed_lab.processes import run_within

_PACKAGE_PARENT = Path(__file__).parents[2]


def find_cuda_tool(name: str) -> str | None:
    """On PATH, or else beside an nvcc."""
    toolkits, _ = installed_toolkits()
    folders = [*os.get_exec_path(), *(str(toolkit.nvcc.parent) for toolkit in toolkits)]
    return shutil.which(name, path=os.pathsep.join(folders))


def under_sanitizer(tool: str, *options: str) -> list[str] | None:
    """What to put before a command to run it under compute-sanitizer. None if there is none."""
    if (sanitizer := find_cuda_tool("compute-sanitizer")) is None:
        return None
    return [
        *(sanitizer, "--tool", tool),
        *("--target-processes", "application-only"),  # and not the compilers that it starts
        *("--launch-timeout", "0"),  # else 10 s, which importing PyTorch can outlast
        *options,
    ]


def run_child(
    command: Sequence[str], settings: Mapping[str, str], *, seconds: float | None = None
) -> tuple[int, str]:
    """Its exit status, and all that it printed. A Python in it finds this very package first."""
    search = filter(None, [str(_PACKAGE_PARENT), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(search), **settings}
    try:
        status, output = run_within(seconds, command, environment=environment)
    except OSError as error:
        raise LabError(f"cannot run {command[0]}: {error.strerror}") from None
    if status is None:
        raise LabError(f"{Path(command[0]).name} did not end within {seconds} s")
    return status, output
