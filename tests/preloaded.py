"""What forking.py's server imports, once for all its children.

Not among them are ipykernel, by which the lab knows a notebook, and torch.utils.cpp_extension,
which asks for the GPU and so keeps forks from it.
"""

import gc
import importlib
import os
import sys

MODULES = [
    "torch",
    "setuptools",
    "filelock",
    "IPython",
    "jupyter_client",
    "matplotlib.figure",
    "matplotlib.style",
    "matplotlib.backends.backend_agg",
]
# The first dispatch mode imports Dynamo, and the engine's lessons race a Llama.
MAY_ASK_FOR_THE_GPU = ["torch._dynamo", "transformers.models.llama.modeling_llama"]

# A kernel sets this as it starts, which would be too late.
os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")

gc.disable()
for name in MODULES:
    importlib.import_module(name)
if not sys.modules["torch"].version.cuda:
    for name in MAY_ASK_FOR_THE_GPU:
        importlib.import_module(name)
    # Each child finds the lab's modules, but runs its __init__.py, which gives a kernel the magics.
    for stage in importlib.import_module("llmspeed_lab").stages():
        assert stage.source_digest  # which leaves the sources read
    del sys.modules["llmspeed_lab"]
gc.freeze()
gc.set_threshold(500_000)  # as in ../conftest.py
gc.enable()
