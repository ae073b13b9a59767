"""Many small kernels in one source, so that one build serves a whole file of tests."""

import functools
import re

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.jit.target import STANDARD_EMULATOR
from llmspeed_lab.own.module import Module

_KERNEL = """
__global__ void kernel_{name}(int* x) {{
  [[maybe_unused]] const int t = threadIdx.x, b = blockIdx.x, i = b * blockDim.x + t;
  [[maybe_unused]] volatile int* v = x;
  {body}
}}
extern "C" void {name}(int* x) {{ {launch}; }}
"""


class Kernels:
    """Each is a launch, such as "2, 64" or statements that name KERNEL, and a body."""

    def __init__(self, prelude, **kernels):
        self.source = prelude
        for name, (launch, body) in kernels.items():
            if "KERNEL" not in launch:
                launch = f"KERNEL<<<{launch}>>>(x)"
            launch = launch.replace("KERNEL", f"kernel_{name}")
            self.source += _KERNEL.format(name=name, body=body, launch=launch)

    @functools.cached_property
    def checked(self):
        return Module(self.source, checked=True, target=STANDARD_EMULATOR)

    @functools.cached_property
    def unchecked(self):
        return Module(self.source, checked=False, target=STANDARD_EMULATOR)

    def run(self, name, *, checked=True, device="cpu"):
        """On 1,024 zeros, which it returns."""
        x = torch.zeros(1024, dtype=torch.int32, device=device)
        getattr(self.checked if checked else self.unchecked, name)(x)
        return x.tolist()

    def assert_reports(self, name, message, *, checked=True):
        """The report must quote every line of that kernel that ends in `// !`."""
        with pytest.raises(lab.KernelError, match=message) as caught:
            self.run(name, checked=checked)
        text = re.search(rf"void kernel_{name}\(.*?extern \"C\"", self.source, re.DOTALL)[0]
        for line in re.findall(r"\S.*// !", text):
            assert line in str(caught.value)
