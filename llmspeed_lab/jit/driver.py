"""What NVIDIA's driver says of itself and of the GPUs."""

import ctypes
import functools
import re
from pathlib import Path

from llmspeed_lab.jit.toolchain import Version

# Of CUdevice_attribute.
MAX_THREADS_PER_MULTIPROCESSOR = 39
MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
MAX_BLOCKS_PER_MULTIPROCESSOR = 106
RESERVED_SHARED_MEMORY_PER_BLOCK = 111


def driver_version() -> Version | None:
    """The newest CUDA version that the installed driver can run, if there is a driver."""
    number = _ask("cuDriverGetVersion")
    return None if number is None else (number // 1000, number % 1000 // 10)


def gpu_attribute(attribute: int, index: int) -> int | None:
    """PyTorch has to have started CUDA."""
    return _ask("cuDeviceGetAttribute", attribute, index)


def driver_library() -> Path | None:
    """Where the loader has found it. That need not be a place where the linker looks."""
    if _driver() is None:
        return None
    mapped = re.search(r"/.*/libcuda\.so.*", Path("/proc/self/maps").read_text(errors="replace"))
    return Path(mapped[0]) if mapped else None


def _ask(function: str, *arguments: int) -> int | None:
    answer, driver = ctypes.c_int(), _driver()
    failed = driver is None or driver[function](ctypes.byref(answer), *arguments)
    return None if failed else answer.value


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
