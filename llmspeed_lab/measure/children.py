"""Child processes that use the GPU, alone or under one of NVIDIA's tools."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from llmspeed_lab.errors import LabError
from llmspeed_lab.jit.toolkits import installed_toolkits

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
    try:
        child = subprocess.Popen(
            command,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(search), **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise LabError(f"cannot run {command[0]}: {error.strerror}") from None
    with child:
        try:
            output, _ = child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise LabError(f"{Path(command[0]).name} did not end within {seconds} s") from None
        finally:
            if child.poll() is None:  # the whole group, or a tool's own child would keep the GPU
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
    return child.returncode, output
