"""What a source declares once its macros are expanded. It is the same for every target."""

import subprocess
import tempfile
from pathlib import Path

from llmspeed_lab.emulator import COMPILER_MACROS
from llmspeed_lab.emulator.frontend.outline import Outline
from llmspeed_lab.emulator.frontend.unit import Unit
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.sources import Snapshot, write_sources
from llmspeed_lab.jit.toolchain import find_host_compiler

# What sources ask of CUDA's headers, to decide which kernels they have.
_TOOLKIT = {**COMPILER_MACROS, "CUDA_VERSION": 12040, "CUDART_VERSION": 12040}


def outline_of(source: Snapshot, defines: Defines) -> Outline:
    """As the host sees it, but with every library's header empty, so that it takes milliseconds.

    A library's macros stay as they are written. A fault is left for the build to report.
    """
    names = (name for name in source.library_headers if ".." not in name and name[0] != "/")
    files = source.copies("kernel.cu") | {f"empty/{name}": "" for name in names}
    macros = (f"-D{name}={value}" for name, value in {**_TOOLKIT, **defines}.items())
    command = [str(find_host_compiler().path), "-E", "-std=c++20", "-isystem", "empty", *macros]
    with tempfile.TemporaryDirectory() as folder:
        write_sources(files, Path(folder))
        finished = subprocess.run(
            [*command, "-x", "c++", "kernel.cu"], cwd=folder, capture_output=True, check=False
        )
    return Unit(finished.stdout.decode(errors="replace")).outline
