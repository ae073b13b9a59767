"""A recipe is everything that decides what a build produces. It names the build's entry."""

import functools
import hashlib
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from llmspeed_lab import emulator
from llmspeed_lab.emulator.frontend.qualifiers import CUDA_WORDS
from llmspeed_lab.emulator.frontend.rewrite import Options
from llmspeed_lab.jit.cache import entry_for
from llmspeed_lab.jit.sources import Snapshot, read_source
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
    "-fPIC",
)
# The front end makes errors of two warnings, which -w would silence. The rest nvcc allows.
_WARNINGS = ("-Wno-deprecated-declarations", "-Wno-attributes", "-Wno-narrowing", "-Wno-register")
_UNDEFINED = "bounds,integer-divide-by-zero,shift-exponent,float-cast-overflow"
# Most of a link is the reading of C++'s library. These are all that most readers' sources need of
# it, to catch an exception, and the runtime has loaded them.
_TO_CATCH = (
    *("__gxx_personality_v0", "__cxa_begin_catch", "__cxa_end_catch"),
    *("_ZSt9terminatev", "_ZTISt9exception", "_ZTIPKc"),
)
_WITHOUT_CPP_LIBRARY = (
    *("-nodefaultlibs", "-lm", "-lc", "-lgcc_s", "-lgcc"),
    *(f"-Wl,--ignore-unresolved-symbol={name}" for name in _TO_CATCH),
)
_ALWAYS_INCLUDED = "cuda_runtime.h"  # as by nvcc
_OFTEN_INCLUDED = ("cuda_bf16.h", "cuda_fp16.h")
_HEADERS = "include/**/*"  # the emulator's
_HOST_SIDE = Path(__file__).with_name("host_side.h")
_ONLY_FOR_NVCC = ("cub/", "cute/", "cutlass/", "thrust/")  # so no time is lost on a split build
_ONLY_FOR_KERNELS = (
    *("cooperative_groups.h", "cuda_pipeline.h", "mma.h"),
    *(f"cooperative_groups/{name}.h" for name in ("memcpy_async", "reduce", "scan")),
)


@dataclass(frozen=True)
class Dependencies:
    """What a source needs beyond CUDA and the headers beside it."""

    include: tuple[Path, ...] = ()  # folders of the reader's own headers, which may be edited
    flags: tuple[str, ...] = ()  # for the compiler, such as -isystem for a library's headers
    link_flags: tuple[str, ...] = ()
    lean_flags: tuple[str, ...] = ()  # with these it builds the same kernels faster, or not at all
    precompiled: tuple[
        str, ...
    ] = ()  # a library's headers, which the host compiler reads only once
    stand_ins: tuple[tuple[str, Path], ...] = ()  # a library's headers, and what takes their place


NO_DEPENDENCIES = Dependencies()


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
        return entry_for(self.name, self._description)

    @functools.cached_property
    def _description(self) -> str:
        return f"{self!r} {sys.platform} {platform.machine()}"

    def checking(self, params: Struct | None, prefix: str) -> Self:
        """The same, but it fails unless the source's launcher takes `params`."""
        if params is None:
            return self
        main, source = next(iter(self.files.items()))
        added = {main: params.checked(source), CHECKS_HEADER: params.checks(f"{prefix}launch")}
        return replace(self, files=self.files | added)


@dataclass(frozen=True)
class Prelude:
    """Headers that are precompiled, for all the builds with these flags."""

    headers: tuple[str, ...]
    flags: tuple[str, ...]
    compiler: HostCompiler
    files: Mapping[str, str] = field(repr=False)  # the lab's own headers, under include/
    files_digest: str


@dataclass(frozen=True, kw_only=True)
class EmulatorRecipe(Recipe):
    """Its files are CUDA, which goes through the front end."""

    prelude: Prelude
    options: Options
    frontend_digest: str
    lean_link_flags: tuple[str, ...]  # with these too it links faster, or not at all


@dataclass(frozen=True, kw_only=True)
class SplitRecipe(Recipe):
    """For a GPU, with headers that nvcc is slow to read. See split_build.py."""

    prelude: Prelude
    frontend_digest: str
    lean_flags: tuple[str, ...]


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
    source: Snapshot,
    defines: Defines,
    target: Target,
    toolkit: Toolkit,
    needs: Dependencies = NO_DEPENDENCIES,
    *,
    wrap_streams: bool = False,
) -> Recipe:
    flags = (*nvcc_flags(defines, target, toolkit), *needs.flags)
    files = source.copies("kernel.cu") | toolkit.files
    wraps = [f"-Wl,--wrap={call}" for call in _WRAPPED_CALLS if wrap_streams]
    purpose, link_flags = f"{name} for {target}", (*wraps, *needs.link_flags)
    whole = Recipe(name, purpose, files, flags, toolkit.compiler, toolkit, link_flags=link_flags)
    if not needs.precompiled or any(h.startswith(_ONLY_FOR_NVCC) for h in source.library_headers):
        return whole
    prelude = _host_side_prelude(toolkit, needs)
    return SplitRecipe(
        **vars(whole),
        prelude=prelude,
        frontend_digest=_digest_of("frontend/*.py"),
        lean_flags=needs.lean_flags,
    )


def _host_side_prelude(toolkit: Toolkit, needs: Dependencies) -> Prelude:
    flags = ["-std=c++20", "-O1", "-w", "-fvisibility=hidden", "-fPIC", *needs.flags]
    flags += [word for folder in toolkit.header_folders for word in ("-isystem", str(folder))]
    files = {f"include/{name}": "" for name in _ONLY_FOR_KERNELS}
    files[f"include/{_HOST_SIDE.name}"] = read_source(_HOST_SIDE)
    files["include/cuda_words.h"] = "".join(f"#undef {word}\n" for word in sorted(CUDA_WORDS))
    headers = (_HOST_SIDE.name, *needs.precompiled, "cuda_words.h")  # the front end has to see them
    digest = hashlib.sha256(repr(files).encode()).hexdigest()
    return Prelude(headers, tuple(flags), toolkit.compiler, files, digest)


def emulator_recipe(
    name: str,
    source: Snapshot,
    defines: Defines,
    target: Target,
    runtime: Path,
    needs: Dependencies = NO_DEPENDENCIES,
    *,
    traced: bool,
    guarded: bool,
) -> EmulatorRecipe:
    compiler = find_host_compiler()
    flags = (
        *_HOST_FLAGS,
        *_WARNINGS,
        *_watching_flags(compiler, traced=traced, guarded=guarded),
        *needs.flags,
        *_define_flags({}, target, target.arch),
    )
    headers = (_ALWAYS_INCLUDED, *sorted(source.library_headers.intersection(_OFTEN_INCLUDED)))
    files, digest = _emulator_files(_HEADERS), _digest_of(_HEADERS)
    prelude = Prelude((*headers, *needs.precompiled), flags, compiler, files, digest)
    is_plain_cuda = guarded and not needs.link_flags
    return EmulatorRecipe(
        name,
        f"{name} for {target}" + (", to be traced" if traced and not guarded else ""),
        source.copies("kernel.cu"),
        (*(f"-D{name}={value}" for name, value in sorted(defines.items())), *flags),
        compiler,
        libraries=(runtime,),
        link_flags=(*needs.link_flags, *_linking_flags(compiler, guarded=guarded)),
        prelude=prelude,
        options=Options(
            target.arch,
            checks_spaces=guarded,
            is_watched=guarded and traced,
            for_clang=compiler.kind == "clang++",
        ),
        frontend_digest=_digest_of("frontend/*.py", "ptx/**/*.py"),
        lean_link_flags=_WITHOUT_CPP_LIBRARY if is_plain_cuda and not compiler.for_mac else (),
    )


def _watching_flags(compiler: HostCompiler, *, traced: bool, guarded: bool) -> list[str]:
    if not traced:
        flags = ["-O2"] + ["-fno-var-tracking"] * (compiler.kind == "g++")  # lines will do
    else:
        # Unoptimised, so that every access in the source happens. These flags do not reach the
        # linker, so the sanitizer's hooks resolve to the runtime's (runtime/tracer.cpp).
        flags = ["-O0", "-DEMU_TRACED", "-fsanitize=thread", "-fno-threadsafe-statics"]
        if compiler.kind == "clang++":  # or the load in `x += y` goes unseen
            flags += ["-mllvm", "-tsan-instrument-read-before-write"]
            flags += ["-mllvm", "-tsan-distinguish-volatile"]
        else:  # a volatile access may be to a flag
            flags += ["--param=tsan-distinguish-volatile=1"]
            flags += ["-fno-plt"]  # one jump less on the way to each hook
    if guarded:  # see runtime/guard.cpp and undefined.cpp
        flags += ["-fsanitize-coverage=trace-pc", "-fstack-clash-protection"]
        if compiler.kind == "clang++":  # or an empty loop takes no steps, and cannot be stopped
            flags += ["-fsanitize-coverage=no-prune"]
        flags += [f"-fsanitize={_UNDEFINED}"] if traced else []
    else:
        flags += ["-fno-exceptions"]  # which only a reader's host code uses
    return flags


def _linking_flags(compiler: HostCompiler, *, guarded: bool) -> tuple[str, ...]:
    if compiler.for_mac:
        return ()
    if guarded:  # a missing function is the linker's complaint, which has a line, not the loader's
        return ("-Wl,-z,defs",)
    # The lab's own kernels need no library that the runtime lacks, and link far faster without.
    return ("-nodefaultlibs", "-lgcc")


def runtime_recipe() -> Recipe:
    return _runtime_recipe(find_host_compiler())


@functools.cache
def _runtime_recipe(compiler: HostCompiler) -> Recipe:
    files = {emulator.RUNTIME_SOURCE: ""} | _emulator_files("runtime/*") | _emulator_files(_HEADERS)
    # Fibers swap stacks behind the back of a shadow stack, so the library must not ask for one.
    flags: tuple[str, ...] = (*_HOST_FLAGS, "-w", "-Iinclude", "-O3", "-fcf-protection=none")
    flags += ("-fno-semantic-interposition",)  # or g++ inlines nothing that is exported
    flags += ("-g0",)  # its lines are never shown, and would make the library 16 times as large
    return Recipe("emulator", "the emulator", files, flags, compiler)


def _define_flags(defines: Defines, target: Target, arch: int) -> list[str]:
    everything = {**defines, "ARCH": arch, "MAX_SHARED_BYTES": target.max_shared_bytes}
    return [f"-D{name}={value}" for name, value in sorted(everything.items())]


@functools.cache
def _emulator_files(pattern: str) -> dict[str, str]:
    """Read once, so that a process builds with the runtime that it has loaded."""
    paths = sorted(path for path in emulator.DIRECTORY.glob(pattern) if path.is_file())
    return {path.relative_to(emulator.DIRECTORY).as_posix(): read_source(path) for path in paths}


@functools.cache
def _digest_of(*patterns: str) -> str:
    return hashlib.sha256(repr([*map(_emulator_files, patterns)]).encode()).hexdigest()
