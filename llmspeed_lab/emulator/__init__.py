"""CUDA's execution model for the host compiler, and its tracer.

`frontend/` turns CUDA into C++, `include/` stands in for CUDA's headers, and `runtime/` runs the
threads. The JIT builds with all three.
"""

from pathlib import Path

DIRECTORY = Path(__file__).parent
RUNTIME_SOURCE = "runtime/runtime.cpp"
# What sources ask, to know that they are compiled as CUDA. Only the real nvcc defines __NVCC__.
COMPILER_MACROS = {"__CUDACC__": 1, "__CUDACC_VER_MAJOR__": 12, "__CUDACC_VER_MINOR__": 4}
