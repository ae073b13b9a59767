"""A report names the line of the fault, in whichever file the kernel is."""

import pytest
import torch

import llmspeed_lab as lab

HEADER = """__device__ void add_one(float* x) {
  atomicAdd(x + 99, 1.0f);
}
__global__ void kernel(float* x) { add_one(x); }
"""
SOURCE = """#include "kernel.hpp"
extern "C" void run(float* x) { kernel<<<1, 1>>>(x); }
"""


def test_a_kernel_in_a_header_is_not_blamed_on_its_launch(tmp_path):
    (tmp_path / "kernel.hpp").write_text(HEADER)
    (tmp_path / "main.cu").write_text(SOURCE)
    with pytest.raises(lab.KernelError, match=r"out-of-bounds .* at kernel\.hpp:2,"):
        lab.compile_kernel(tmp_path / "main.cu").run(torch.zeros(4))
