"""The CUDA toolkits that are installed, and what each needs to be told."""

import functools
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit.toolchain import (
    HostCompiler,
    Version,
    dotted,
    find_host_compiler,
    output_of,
    program_folders,
)

HOPPER = 90
OLDEST_NVCC = (12, 0)  # for C++20
OLDEST_NVCC_FOR_WGMMA = (12, 4)  # ptxas before it makes some of them wait for each other
OLD_PTXAS_COST = (  # docs/gpus.md has the method
    "makes the Hopper stages slower (with 12.0, they take 9% to 36% longer): "
    f"install version {dotted(OLDEST_NVCC_FOR_WGMMA)} or later"
)

_USUAL_HOMES = ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda")
# glibc declares C23's cospi and sinpi from 2.41 on, and rsqrt from 2.42. Older toolkits declare
# them too, but without noexcept. This stands before glibc's header, and has it leave C23's out.
_WITHOUT_C23_MATH = """#pragma push_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
#include_next <bits/mathcalls.h>
#pragma pop_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
"""


@dataclass(frozen=True)
class Toolkit:
    home: Path  # holds bin/nvcc
    version: Version
    cudart: Path
    archs: frozenset[int]
    compiler: HostCompiler
    hides_c23_math: bool = False

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / "nvcc"

    @property
    def header_folders(self) -> list[Path]:
        """Those that a compiler has to be told of, which for Debian's toolkit is none."""
        homes = (self.home, self.cudart.parent.parent)
        folders = (home / name for home in homes for name in ("include", "include/cccl"))
        found = dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir())
        return [folder for folder in found if folder != Path("/usr/include")]

    @property
    def files(self) -> dict[str, str]:
        """What `flags` expects to find in a build's folder."""
        return {"glibc/bits/mathcalls.h": _WITHOUT_C23_MATH} if self.hides_c23_math else {}

    def flags(self, arch: int, *, as_ptx: bool) -> tuple[str, ...]:
        """For a GPU that it does not know, it makes the newest PTX that the driver can finish."""
        known = max(each for each in self.archs if each <= arch)
        as_ptx = as_ptx or known != arch
        name = "90a" if known == HOPPER and not as_ptx else str(known)
        gencode = f"-gencode=arch=compute_{name},code={'compute' if as_ptx else 'sm'}_{name}"
        return ("-std=c++20", gencode, *(["-Iglibc"] if self.hides_c23_math else []))

    def instruction_set(self, arch: int) -> int:
        """The kernels' ARCH. nvcc 12.0 knows sm_89, but not the FP8 conversions that it added."""
        return 86 if arch == 89 and self.version < (12, 1) else arch

    def serialises_wgmma(self, arch: int) -> bool:
        return arch == HOPPER and self.version < OLDEST_NVCC_FOR_WGMMA

    def __str__(self) -> str:
        return f"nvcc {dotted(self.version)}"


def named_home() -> str:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or ""


def installed_toolkits() -> tuple[list[Toolkit], list[str]]:
    """In the order of preference, and what is wrong with each nvcc that is left out."""
    toolkits, faults = [], []
    for nvcc in _nvcc_candidates():
        try:
            toolkits.append(_inspect(nvcc, nvcc.stat().st_mtime_ns, find_host_compiler()))
        except SetupError as fault:
            faults.append(str(fault))
    return list(dict.fromkeys(toolkits)), list(dict.fromkeys(faults))


def _nvcc_candidates() -> list[Path]:
    """CUDA_HOME's alone. Or else pip's, which should match torch, then the system's."""
    if setting := named_home():
        candidates = [Path(setting, "bin", "nvcc")]
    else:
        candidates = [
            *(nvcc for entry in sys.path for nvcc in Path(entry).glob("nvidia/cu*/bin/nvcc")),
            *(Path(folder, "nvcc") for folder in program_folders()),
            *(home / "bin" / "nvcc" for pattern in _USUAL_HOMES for home in _homes(Path(pattern))),
        ]
    distinct: dict[str, Path] = {}
    for nvcc in filter(os.path.isfile, candidates):
        distinct.setdefault(os.path.realpath(nvcc), nvcc)  # ccache goes by the name of its link
    return list(distinct.values())


def _homes(pattern: Path) -> list[Path]:
    return sorted(pattern.parent.glob(pattern.name), reverse=True)


@functools.cache
def _inspect(nvcc: Path, modified: int, compiler: HostCompiler) -> Toolkit:
    """nvcc may be a wrapper script, so it is asked where it and its libraries really are."""
    release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
    if release is None:
        raise SetupError(f"{nvcc} does not run")
    version = (int(release[1]), int(release[2]))
    if version < OLDEST_NVCC:
        raise SetupError(f"{nvcc} is version {dotted(version)}, which is too old")
    plan = output_of(nvcc, "--dryrun", "-ccbin", str(compiler.path), "-E", "-x", "cu", os.devnull)
    here = re.search(r"^#\$ _HERE_=(.+)$", plan, re.MULTILINE)
    home = (Path(here[1]) if here else nvcc.resolve().parent).resolve().parent

    words = shlex.split(" ".join(re.findall(r"^#\$ LIBRARIES=(.*)$", plan, re.MULTILINE)))
    folders = [*(Path(w[2:]) for w in words if w.startswith("-L")), home / "lib64", home / "lib"]
    # pip's toolkit has only the library with a version in its name.
    cudart = next((file for f in folders for file in sorted(f.glob("libcudart.so*"))), None)
    if cudart is None:
        raise SetupError(f"the toolkit in {home} has no libcudart")
    archs = re.findall(r"compute_(\d+)", output_of(nvcc, "--list-gpu-arch"))
    return Toolkit(home, version, cudart.resolve(), frozenset(map(int, archs)), compiler)
