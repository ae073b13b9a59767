"""NVIDIA's libraries that a source includes, for a GPU's build. The emulator has its own."""

import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from llmspeed_lab.errors import SetupError
from llmspeed_lab.jit.driver import driver_library
from llmspeed_lab.jit.recipes import Dependencies
from llmspeed_lab.jit.target import Target

_LIBRARIES = {
    "cublas_v2.h": "cublas",
    "cublasLt.h": "cublasLt",
    "curand.h": "curand",
    "curand_kernel.h": "curand",
    "cufft.h": "cufft",
    "cusparse.h": "cusparse",
    "cudnn.h": "cudnn",
}


def vendor_libraries(headers: Collection[str], target: Target) -> Dependencies:
    """From the toolkit, or else from pip's packages, which come with torch."""
    flags, link_flags = [], []
    for header in sorted(_LIBRARIES.keys() & headers):
        if (library := _find(_LIBRARIES[header], target)) is None:
            continue  # the compiler says so, unless an `#if` leaves the header out
        # After the toolkit's own headers, of which pip's folder may have another version.
        flags += [f"-Xcompiler=-idirafter{library.parents[1] / 'include'}"]
        link_flags += [str(library), "-Xlinker", f"-rpath={library.parent}"]
    if "cuda.h" in headers and (driver := driver_library()):
        link_flags += ["-Wl,--as-needed", str(driver)]
    return Dependencies(flags=tuple(dict.fromkeys(flags)), link_flags=tuple(link_flags))


def _find(name: str, target: Target) -> Path | None:
    folders = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    with suppress(SetupError):  # it is for the build to say that there is no toolkit
        folders.insert(0, target.toolkit().cudart.parent)
    return next((file for each in folders for file in sorted(each.glob(f"lib{name}.so*"))), None)
