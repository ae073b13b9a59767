"""CUDA's execution model for the host compiler, and its tracer.

`frontend/` turns CUDA into C++, `include/` stands in for CUDA's headers, and `runtime/` runs the
threads. The JIT builds with all three.
"""

from pathlib import Path

DIRECTORY = Path(__file__).parent
RUNTIME_SOURCE = "runtime/runtime.cpp"
