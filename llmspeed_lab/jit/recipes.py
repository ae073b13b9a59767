"""A recipe is everything that decides what a build produces. It names the build's entry."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from llmspeed_lab import emulator
from llmspeed_lab.emulator.rewrite import to_cpp
from llmspeed_lab.jit.cache import entry_for
from llmspeed_lab.jit.sources import read_source, take_snapshot
from llmspeed_lab.jit.structs import CHECKS_HEADER, Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.jit.toolchain import HostCompiler, find_host_compiler
from llmspeed_lab.jit.toolkits import Toolkit

Defines = Mapping[str, int | str]

LIBRARY_NAME = "library.so"

# cpp_extension.load defines these, and so takes the operators away from 16-bit types.
_HALF_OPERATOR_MACROS = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)
# cuda/common/launchers.cuh stands in for these, to send their work to PyTorch's current stream.
_WRAPPED_CALLS = (
    "__cudaPushCallConfiguration",
    "cudaDeviceSynchronize",
    "cudaStreamSynchronize",
    "cudaMemcpy",
    "cudaMemcpyAsync",
    "cudaMemset",
    "cudaMemsetAsync",
)
_HOST_FLAGS = (
    "-std=c++20",
    "-g1",  # line numbers, for errors and traces
    "-gdwarf-4",
    "-fvisibility=hidden",  # variants of one kernel must not share symbols
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-w",
    "-Iinclude",
)


@dataclass(frozen=True)
class Recipe:
    name: str
    purpose: str = field(repr=False)  # for the progress line and errors
    files: dict[str, str]  # written into the build's folder; the first is the one compiled
    flags: tuple[str, ...]
    compiler: HostCompiler
    toolkit: Toolkit | None = None
    libraries: tuple[Path, ...] = ()  # to link against
    link_flags: tuple[str, ...] = ()

    @property
    def entry(self) -> Path:
        return entry_for(self.name, f"{self!r} {sys.platform} {platform.machine()}")

    def checking(self, params: Struct | None, prefix: str) -> "Recipe":
        """The same, but it fails unless the source's launcher takes `params`."""
        if params is None:
            return self
        main, source = next(iter(self.files.items()))
        added = {main: params.checked(source), CHECKS_HEADER: params.checks(f"{prefix}launch")}
        return replace(self, files=self.files | added)


def nvcc_flags(defines: Defines, target: Target, toolkit: Toolkit) -> tuple[str, ...]:
    """The flags of every GPU build, and of the compile checks that need no GPU."""
    return (
        *toolkit.flags(target.arch, as_ptx=target.imitated),
        "-O3",
        "-lineinfo",
        "--expt-relaxed-constexpr",
        "-Xptxas=-v",
        "-Xcompiler=-fvisibility=hidden",
        *(f"-U{macro}" for macro in _HALF_OPERATOR_MACROS),
        *_define_flags(defines, target, toolkit.instruction_set(target.arch)),
    )


def gpu_recipe(
    name: str,
    source: str,
    defines: Defines,
    target: Target,
    toolkit: Toolkit,
    *,
    wrap_streams: bool = False,
) -> Recipe:
    flags, files = nvcc_flags(defines, target, toolkit), {"kernel.cu": source, **toolkit.files}
    wraps = tuple(f"-Wl,--wrap={call}" for call in _WRAPPED_CALLS if wrap_streams)
    purpose = f"{name} for {target}"
    return Recipe(name, purpose, files, flags, toolkit.compiler, toolkit, link_flags=wraps)


def emulator_recipe(
    name: str,
    source: str,
    defines: Defines,
    target: Target,
    runtime: Path,
    *,
    traced: bool,
    guarded: bool,
) -> Recipe:
    compiler = find_host_compiler()
    flags = [
        *_HOST_FLAGS,
        "-include",
        "cuda_runtime.h",
        *_define_flags(defines, target, target.arch),
    ]
    if not traced:
        flags += ["-O2"]
    else:
        # Unoptimised, so that every access in the source happens. These flags do not reach the
        # linker, so the sanitizer's hooks resolve to the runtime's (runtime/tracer.cpp).
        flags += ["-O0", "-DEMU_TRACED", "-fsanitize=thread"]
        flags += ["-fno-exceptions", "-fno-threadsafe-statics"]  # or it needs more hooks
        if compiler.kind == "clang++":  # or the load in `x += y` goes unseen
            flags += ["-mllvm", "-tsan-instrument-read-before-write"]
            flags += ["-mllvm", "-tsan-distinguish-volatile"]
        else:  # a volatile access may be to a flag
            flags += ["--param=tsan-distinguish-volatile=1"]
    if guarded:  # see runtime/guard.cpp
        flags += ["-fsanitize-coverage=trace-pc", "-fstack-clash-protection"]
        if compiler.kind == "clang++":  # or an empty loop takes no steps, and cannot be stopped
            flags += ["-fsanitize-coverage=no-prune"]
        flags += ["-fsanitize=bounds,integer-divide-by-zero"] if traced else []
    files = {"kernel.cpp": to_cpp(source), **_emulator_headers()}
    purpose = f"{name} for {target}" + (", to be traced" if traced and not guarded else "")
    return Recipe(name, purpose, files, tuple(flags), compiler, libraries=(runtime,))


def runtime_recipe() -> Recipe:
    files = {"runtime.cpp": take_snapshot(emulator.RUNTIME_SOURCE).text, **_emulator_headers()}
    # Fibers swap stacks behind the back of a shadow stack, so the library must not ask for one.
    flags = (*_HOST_FLAGS, "-O3", "-fcf-protection=none")
    return Recipe("emulator", "the emulator", files, flags, find_host_compiler())


def _define_flags(defines: Defines, target: Target, arch: int) -> list[str]:
    everything = {**defines, "ARCH": arch, "MAX_SHARED_BYTES": target.max_shared_bytes}
    return [f"-D{name}={value}" for name, value in sorted(everything.items())]


def _emulator_headers() -> dict[str, str]:
    headers = sorted(emulator.INCLUDE_DIRECTORY.glob("*.h"))
    return {f"include/{header.name}": read_source(header) for header in headers}
