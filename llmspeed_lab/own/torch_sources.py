"""How a source that was written for `load_inline` is built, against PyTorch's own headers.

It gets those of the tensor and of the ops that it names, and not all of <torch/extension.h>.
"""

import functools
import hashlib
import re
from dataclasses import replace
from pathlib import Path

import torch

from llmspeed_lab.jit.recipes import Dependencies
from llmspeed_lab.jit.target import Target
from llmspeed_lab.own.contents import Contents
from llmspeed_lab.own.files import LAUNCHERS_HEADER

LAUNCHER = "lab::call_tensor_function"

_INCLUDE = Path(__file__).with_name("include")
_PRELUDE, _BINDINGS = _INCLUDE / "torch_headers.h", _INCLUDE / "tensor_functions.cuh"
_TORCH = Path(torch.__file__).parent
_NAMESPACES = ("torch", "at", "c10")
# The two files above stand in for these.
_REPLACED_HEADERS = (
    *(f"torch/{name}.h" for name in ("all", "cuda", "extension", "library", "script", "torch")),
    *("torch/types.h", "ATen/ATen.h", "pybind11/pybind11.h", "pybind11/stl.h"),
    *("ATen/cuda/CUDAContext.h", "ATen/cuda/Exceptions.h"),
    *(f"c10/cuda/CUDA{name}.h" for name in ("Exception", "Guard", "Stream")),
)
# After `torch::`, these need all of its C++ API.
_OF_THE_WHOLE = {"autograd", "fft", "indexing", "jit", "linalg", "nn", "NoGradGuard", "special"}
# What PyTorch's headers have for nvcc needs Thrust. So they are read first, and not told of it.
_AS_THE_HOST = """#pragma push_macro("__CUDACC__")
#ifdef LAB_WITHOUT_NVCC
#undef __CUDACC__
#endif
{}#pragma pop_macro("__CUDACC__")
"""
# The emulator's device is the CPU.
_AS_IF_CUDA = "#define is_cuda is_cpu\n#define kCUDA kCPU\n#define cuda() cpu()\n"


def uses_torch(contents: Contents) -> bool:
    includes_it = not contents.library_headers.isdisjoint(_REPLACED_HEADERS)
    return includes_it or "Tensor" in _names_in_torch(contents)


def around(contents: Contents) -> tuple[str, str]:
    """What stands before the source, and after it."""
    headers = [f"ATen/ops/{op}.h" for op in _names_in_torch(contents) & _ops()]
    headers += filter(_is_for_the_host, contents.library_headers.difference(_REPLACED_HEADERS))
    included = _AS_THE_HOST.format("".join(f"#include <{name}>\n" for name in sorted(headers)))
    on_emulator = _AS_IF_CUDA
    if "CUDA" in _names_after(contents, "DeviceType"):
        on_emulator += "#define CUDA CPU\n"
    names_the_cpu = not contents.words.isdisjoint(("cpu", "kCPU"))
    bound = "".join(
        f'.def("{name}", &::{name})'
        for name, function in contents.plain_host_functions.items()
        if any(
            "Tensor" in each for each in (function.result, *(p.type for p in function.parameters))
        )
    )
    return (
        f"#include <{_PRELUDE.name}>\n{included}"
        f'#include "{LAUNCHERS_HEADER}"\n'
        f"#define LAB_NAMES_THE_CPU {names_the_cpu:d}\n"
        f'#include "{_BINDINGS}"\n#ifdef LAB_ON_EMULATOR\n{on_emulator}#endif\n',
        f"LAB_TENSOR_FUNCTIONS({bound})\n",
    )


def with_torch(
    needs: Dependencies, contents: Contents, target: Target, *, in_python: bool
) -> Dependencies:
    folders = (_INCLUDE, _TORCH / "include", _TORCH / "include/torch/csrc/api/include")
    # Of headers that no build looks at, to see if they have changed.
    version = hashlib.sha256(torch.__version__.encode() + _PRELUDE.read_bytes()).hexdigest()[:16]
    flags = [word for folder in folders for word in ("-isystem", str(folder))]
    flags += [f"-DLAB_TORCH_VERSION={version}"]
    flags += ["-DLAB_ON_EMULATOR"] * target.emulated
    needs_the_whole = bool(_OF_THE_WHOLE & _names_after(contents, "torch"))
    flags += ["-DLAB_WHOLE_TORCH"] * needs_the_whole
    lean_flags = [] if needs_the_whole else ["-I", str(_INCLUDE / "lean")]
    if not any("complex" in word.lower() for word in contents.words):
        lean_flags += ["-DLAB_NO_COMPLEX_NUMBERS"]
    # A process without Python's torch has to load the kernels for CUDA by itself.
    others = ["-ltorch_python"] if in_python else [] if target.emulated else ["-ltorch_cuda"]
    libraries = str(_TORCH / "lib")
    link_flags = ["-L", libraries, "-lc10", "-ltorch_cpu", *others]
    link_flags += ["-Xlinker", "-rpath", "-Xlinker", libraries]
    return replace(
        needs,
        flags=(*needs.flags, *flags),
        link_flags=(*link_flags, *needs.link_flags),
        lean_flags=tuple(lean_flags),
        precompiled=(_PRELUDE.name,),
        stand_ins=tuple((name, _BINDINGS) for name in _REPLACED_HEADERS),
    )


def _is_for_the_host(header: str) -> bool:
    is_general = re.fullmatch(r"(?:ATen|c10)/(?:core/|util/|macros/|ops/)?\w+\.h", header)
    return bool(is_general) and (_TORCH / "include" / header).is_file()


def _names_in_torch(contents: Contents) -> set[str]:
    if _names_after(contents, "using", "namespace").intersection(_NAMESPACES):
        return set(contents.words)
    return set[str]().union(*(_names_after(contents, space) for space in _NAMESPACES))


def _names_after(contents: Contents, first: str, second: str = "::") -> set[str]:
    if first not in contents.words:
        return set()
    triples = zip(contents.tokens, contents.tokens[1:], contents.tokens[2:], strict=False)
    return {third for *before, third in triples if before == [first, second]}


@functools.cache
def _ops() -> set[str]:
    return {header.stem for header in (_TORCH / "include/ATen/ops").glob("*.h")}
