"""Builds a source's two sides at once: the device's by nvcc, and the host's by the host compiler.

nvcc reads every header three times, and can precompile none. With PyTorch's that takes half a
minute. Here it reads them once, for the device, and sees the source unchanged, so the kernels and
the errors are its own. The host compiler has the headers precompiled.
"""

import ctypes
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from llmspeed_lab.emulator.frontend.host_side import host_side_of
from llmspeed_lab.emulator.frontend.rewrite import read_pass
from llmspeed_lab.emulator.frontend.unit import Refusal, without_precompiled
from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit.diagnostics import ToolFailed
from llmspeed_lab.jit.linking import link_flags
from llmspeed_lab.jit.preludes import Precompiled, Tools
from llmspeed_lab.jit.recipes import LIBRARY_NAME, SplitRecipe
from llmspeed_lab.jit.sources import write_sources
from llmspeed_lab.jit.toolkits import Toolkit

_PTX_SYMBOL = re.compile(r"^(?:\.\w+ )?\.(?:entry|global|const) (?:[.\d]\w* )*(\w+)", re.M)
# It is linked last, so that all the stand-ins have been noted when it is initialised.
_DEVICE_SIDE = r"""
asm(".pushsection .nv_fatbin, \"a\"; .balign 8; fatbin: .incbin \"kernel.fatbin\"; .popsection");
extern "C" __attribute__((visibility("hidden"))) const char fatbin[];
namespace lab::host_side {{ bool attach(const void*, const char* const*, int); }}
static const char* const symbols[] = {{{symbols}}};
bool lab_is_attached = lab::host_side::attach(fatbin, symbols, {count});
"""


def build(recipe: SplitRecipe, folder: Path, log: Path) -> Path | None:
    """The library, loaded once. None if the host's side needs nvcc too, as with Thrust."""
    toolkit, tools = recipe.toolkit, Tools(folder / "split")
    assert toolkit
    device = tools.folder / "device"
    write_sources(recipe.files, device)
    with ThreadPoolExecutor(1) as pool:
        device_side = pool.submit(_compile_device_side, recipe, toolkit, device)
        has_host_side = _compile_host_side(recipe, toolkit, tools)
        report = device_side.result()
    if not has_host_side or not _link(recipe, tools, device):
        return None
    log.write_text("\n".join([*tools.commands, report]), errors="replace")
    return tools.folder / LIBRARY_NAME


def _compile_device_side(recipe: SplitRecipe, toolkit: Toolkit, folder: Path) -> str:
    """Returns the command, and what ptxas has said."""
    nvcc = [str(toolkit.nvcc), "-ccbin", str(recipe.compiler.path), *recipe.flags]
    for shortcut in dict.fromkeys([recipe.lean_flags, ()]):
        command = [*nvcc, *shortcut, "-fatbin", "--keep", "kernel.cu"]
        finished = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        said = finished.stderr.decode(errors="replace")
        if finished.returncode == 0:
            return f"{' '.join(command)}\n{said}"
        if finished.returncode < 0:  # as by an interrupt
            break
    raise ToolFailed(said or f"nvcc ended with status {finished.returncode}")


def _compile_host_side(recipe: SplitRecipe, toolkit: Toolkit, tools: Tools) -> bool:
    major, minor = toolkit.version
    macros = {"__CUDACC__": 1, "__NVCC__": 1}
    macros |= {"__CUDACC_VER_MAJOR__": major, "__CUDACC_VER_MINOR__": minor}
    write_sources({**recipe.prelude.files, **recipe.files}, tools.folder)
    try:
        prelude = Precompiled(recipe.prelude)
        tools.run([*prelude.preprocessor(recipe, macros), "-o", "host.ii"])
        text = without_precompiled(read_pass(tools.folder / "host.ii"), prelude.read_once)
        write_sources({"host.cpp": host_side_of(text)}, tools.folder)
        tools.run([*prelude.compiler(recipe), "host.cpp", "-o", "host.o"])
    except (Refusal, SetupError, ToolFailed):
        return False
    return True


def _link(recipe: SplitRecipe, tools: Tools, device: Path) -> bool:
    (device / "kernel.fatbin").rename(tools.folder / "kernel.fatbin")
    symbols = [name for ptx in device.glob("*.ptx") for name in _PTX_SYMBOL.findall(read_pass(ptx))]
    source = _DEVICE_SIDE.format(
        symbols="".join(f'"{each}", ' for each in symbols), count=len(symbols)
    )
    write_sources({"device.cpp": source}, tools.folder)
    objects = ["-std=c++20", "-fPIC", "-shared", "host.o", "device.cpp"]
    try:
        tools.run([recipe.compiler.path, *objects, *link_flags(recipe), "-o", LIBRARY_NAME])
        library = ctypes.CDLL(str(tools.folder / LIBRARY_NAME))
    except (OSError, ToolFailed):
        return False
    return ctypes.c_bool.in_dll(library, "lab_is_attached").value
