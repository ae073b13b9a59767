"""The opt-in for shared memory belongs to a kernel, and lasts."""

import pytest

from tests.emulator.many_kernels import Kernels

PRELUDE = """
#define ALLOW(kernel, kb) \\
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, (kb) << 10)
template <class T> __global__ void fill(T* x, int value) { x[threadIdx.x] = value; }
struct Large { int values[500]; };
__global__ void takes_structs(Large a, int* x, Large b) { x[0] = a.values[499] + b.values[0]; }
"""
USE = "extern __shared__ int dynamic[]; dynamic[t] = 1; x[t] = dynamic[t];"
STATIC = "__shared__ int fixed[8 << 10];  // !\n fixed[t] = 0;" + USE + "x[t] += fixed[t];"
RIGHT = {
    "once": (
        "static int calls; if (!calls++) ALLOW(KERNEL, 64); KERNEL<<<1, 1, 64 << 10>>>(x)",
        USE,
    ),
    "static_too": ("ALLOW(KERNEL, 32); KERNEL<<<1, 1, 32 << 10>>>(x)", STATIC),
    "just_48": ("1, 1, 16 << 10", STATIC),
    "deduced": ("(void)KERNEL; ALLOW(fill<int>, 64); fill<<<1, 1, 64 << 10>>>(x, 1)", ""),
    "by_address": (
        """(void)KERNEL; ALLOW((const void*)takes_structs, 64);
           Large a = {}, b = {{1}}; void* arguments[] = {&a, &x, &b};
           cudaLaunchKernel((void*)takes_structs, 1, 1, arguments, 64 << 10, 0)""",
        "",
    ),
}
REFUSED = {
    "on_another": (
        "ALLOW(fill<float>, 64); KERNEL<<<1, 1, 64 << 10>>>(x)",
        USE,
        "this kernel may have 49152",
    ),
    "on_another_instance": (
        "(void)KERNEL; ALLOW(fill<float>, 64); fill<<<1, 1, 64 << 10>>>((char*)x, 1)",
        "",
        "this kernel may have 49152",
    ),
    "lowered": ("ALLOW(KERNEL, 1); KERNEL<<<1, 1, 2048>>>(x)", USE, "this kernel may have 1024"),
    "none": ("1, 1, 32 << 10", STATIC, "32768 static bytes and 32768 dynamic ones pass 48 KB"),
    "a_megabyte": ("ALLOW(KERNEL, 1024)", USE, "cannot allow 1048576 bytes"),
    "no_room_for_static": ("ALLOW(KERNEL, 227); KERNEL<<<1, 1, 4>>>(x)", STATIC, "pass a block's"),
}
KERNELS = Kernels(PRELUDE, **RIGHT, **{name: case[:2] for name, case in REFUSED.items()})


@pytest.mark.parametrize("name", RIGHT)
def test_a_launch_that_a_gpu_takes(name, device):
    for _ in range(2):
        assert KERNELS.run(name, device=device)[0] == 1


@pytest.mark.parametrize("name", REFUSED)
def test_a_launch_that_a_gpu_refuses(name):
    KERNELS.assert_reports(name, REFUSED[name][2])
