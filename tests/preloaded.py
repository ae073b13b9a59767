"""What forking.py's server imports, once for all its children.

The lab is not among them, since importing it is under test. Nor is ipykernel, by which the lab
knows a notebook, or torch.utils.cpp_extension, which asks for the GPU and so keeps forks from it.
"""

import gc
import importlib
import os
import sys

MODULES = [
    "torch",
    "setuptools",
    "IPython",
    "jupyter_client",
    "matplotlib.figure",
    "matplotlib.style",
    "matplotlib.backends.backend_agg",
]

# A kernel sets this as it starts, which would be too late.
os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")

gc.disable()
for name in MODULES:
    importlib.import_module(name)
# The first dispatch mode imports this. In a build for CUDA, it might ask for the GPU.
if not sys.modules["torch"].version.cuda:
    importlib.import_module("torch._dynamo")
gc.freeze()
gc.set_threshold(500_000)  # as in ../conftest.py
gc.enable()
