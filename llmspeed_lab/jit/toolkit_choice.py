"""Chooses a CUDA toolkit, by whether it builds a trivial kernel for the GPU in hand.

Versions do not tell: pip can mix the parts of two releases, and a toolkit can be older than the
system's compiler or C library.
"""

import functools
import json
import platform
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import torch

from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit import cache
from llmspeed_lab.jit.diagnostics import first_error
from llmspeed_lab.jit.driver import driver_version
from llmspeed_lab.jit.sources import write_sources
from llmspeed_lab.jit.toolchain import compiler_named, dotted, older_compilers
from llmspeed_lab.jit.toolkits import OLDEST_NVCC, Toolkit, installed_toolkits, named_home

_OLDEST_NVCC_WHEEL = 13  # NVIDIA's wheels for CUDA 12 hold ptxas, but not nvcc itself
_PROBE = """#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
__global__ void probe(__half* x) { *x = __float2half(1); }
void launch(__half* x) { probe<<<1, 1>>>(x); }
"""
_PARTS = ("bin", "include", "include/crt", "nvvm/bin")  # an installer changes these folders' times
_NEWEST_GCC = re.compile(r"gcc versions later than (\d+)")
_FIRST_UNSUPPORTED_CLANG = re.compile(r"clang version must be less than (\d+)")
_C23_MATH_CLASH = re.compile(r"mathcalls\.h.*exception specification")
_MIXED_RELEASES = re.compile(r"__cudaLaunch|Unsupported \.version")


def toolkit_to_run(arch: int, *, as_ptx: bool = False) -> Toolkit:
    """The one whose code this machine's driver will run on a GPU of `arch`."""
    toolkits, faults = _ranked(arch, as_ptx)
    too_new = {each: fault for each in toolkits if (fault := _driver_fault(each, arch, as_ptx))}
    usable = [each for each in toolkits if each not in too_new]
    return _first_that_builds(usable, arch, [*too_new.values(), *faults])


def toolkit_to_compile(arch: int) -> Toolkit:
    """One that makes machine code for `arch`, which need not be this machine's."""
    toolkits, faults = _ranked(arch, as_ptx=False)
    too_old = [
        f"{each} cannot compile for sm_{arch}" for each in toolkits if arch not in each.archs
    ]
    usable = [each for each in toolkits if arch in each.archs]
    return _first_that_builds(usable, arch, [*too_old, *faults])


def _ranked(arch: int, as_ptx: bool) -> tuple[list[Toolkit], list[str]]:
    def drawbacks(toolkit: Toolkit) -> tuple[bool, ...]:
        cannot_run = _driver_fault(toolkit, arch, as_ptx) is not None
        return cannot_run, arch not in toolkit.archs, toolkit.serialises_wgmma(arch)

    toolkits, faults = installed_toolkits()
    reaching = [each for each in toolkits if any(known <= arch for known in each.archs)]
    faults += [f"{each} cannot compile for sm_{arch}" for each in toolkits if each not in reaching]
    return sorted(reaching, key=drawbacks), faults


def _driver_fault(toolkit: Toolkit, arch: int, as_ptx: bool) -> str | None:
    """Machine code needs a driver of the same major version, and PTX one as new as the toolkit."""
    driver = driver_version()
    needed = toolkit.version if as_ptx or arch not in toolkit.archs else (toolkit.version[0], 0)
    if driver is None or driver >= needed:
        return None
    return f"the driver runs CUDA up to {dotted(driver)}, too old for {toolkit}"


def _first_that_builds(toolkits: list[Toolkit], arch: int, faults: list[str]) -> Toolkit:
    if toolkits:
        # Everything that could change the outcome, so that a repair is noticed at once.
        times = [[_modified(each.home / part) for part in _PARTS] for each in toolkits]
        others = older_compilers(toolkits[0].compiler)
        circumstances = repr((toolkits, arch, times, others, platform.libc_ver(), _PROBE))
        outcome = _remembered_choice(tuple(toolkits), arch, cache.entry_for("nvcc", circumstances))
        if isinstance(outcome, Toolkit):
            return outcome
        faults = [outcome, *faults]
    setting = named_home()
    missing = f"CUDA_HOME is {setting!r}, which has no bin/nvcc" if setting else "no nvcc"
    raise SetupError(f"{'; '.join(faults) or missing}: {how_to_get_nvcc()}; CPU tensors need none")


def how_to_get_nvcc() -> str:
    cuda, driver = torch.version.cuda or "0", driver_version()
    major = int(cuda.partition(".")[0])
    if not named_home() and major >= _OLDEST_NVCC_WHEEL and (driver is None or driver[0] >= major):
        return f"run `pip install 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]=={cuda}.*'`"
    version = f"{dotted(OLDEST_NVCC)} or later"
    if driver and driver >= OLDEST_NVCC:
        version = dotted(driver)
    return f"install the CUDA toolkit, version {version}, and name its folder in CUDA_HOME"


@functools.cache
def _remembered_choice(toolkits: tuple[Toolkit, ...], arch: int, entry: Path) -> Toolkit | str:
    """Or why there is none. That is kept only in this process: its cause could be anything."""

    def choose(folder: Path) -> list[Path]:
        faults = []
        for number, toolkit in enumerate(toolkits):
            outcome = _adapted(toolkit, arch, folder)
            if isinstance(outcome, Toolkit):
                choice = [number, str(outcome.compiler.path), outcome.hides_c23_math]
                (folder / "choice.json").write_text(json.dumps(choice))
                return [folder / "choice.json"]
            faults.append(f"{toolkit} in {toolkit.home} {outcome}")
        raise _NoneBuildsError("; ".join(faults))

    try:
        cache.fill(entry, choose, f"Trying nvcc for sm_{arch} ...")
    except _NoneBuildsError as error:
        return str(error)
    number, compiler, hides = json.loads((entry / "choice.json").read_bytes())
    return replace(toolkits[int(number)], compiler=compiler_named(compiler), hides_c23_math=hides)


class _NoneBuildsError(Exception):
    pass


def _adapted(toolkit: Toolkit, arch: int, folder: Path) -> Toolkit | str:
    """The toolkit, with whatever it takes to build the probe. Or else what is wrong with it."""
    complaints = _build_probe(toolkit, arch, folder)
    if complaints is None:
        return toolkit
    compiler = toolkit.compiler
    if (newest := _newest_compiler(complaints)) is not None:
        older = (path for version, path in older_compilers(compiler).items() if version <= newest)
        if path := next(older, None):
            return _adapted(replace(toolkit, compiler=compiler_named(str(path))), arch, folder)
        return (
            f"takes {compiler.kind} up to version {newest}, but found {compiler} "
            f"(install {compiler.kind}-{newest}, or name it in CXX)"
        )
    if _C23_MATH_CLASH.search(complaints) and not toolkit.hides_c23_math:
        return _adapted(replace(toolkit, hides_c23_math=True), arch, folder)
    complaint = first_error(complaints, ()).splitlines()[0]
    if _MIXED_RELEASES.search(complaints):
        return f"has parts from different releases ({complaint.rpartition('error: ')[2]})"
    return f"cannot build a trivial kernel ({complaint})"


def _build_probe(toolkit: Toolkit, arch: int, folder: Path) -> str | None:
    """What nvcc says, if it fails."""
    write_sources({"probe.cu": _PROBE, **toolkit.files}, folder)
    flags = [*toolkit.flags(arch, as_ptx=False), "-ccbin", str(toolkit.compiler.path)]
    command = [str(toolkit.nvcc), *flags, "-c", "probe.cu"]
    finished = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    return f"nvcc failed\n{finished.stdout}{finished.stderr}" if finished.returncode else None


def _newest_compiler(complaints: str) -> int | None:
    if gcc := _NEWEST_GCC.search(complaints):
        return int(gcc[1])
    clang = _FIRST_UNSUPPORTED_CLANG.search(complaints)
    return int(clang[1]) - 1 if clang else None


def _modified(folder: Path) -> int | None:
    return folder.stat().st_mtime_ns if folder.is_dir() else None
