"""What nvcc refuses, or C++ leaves undefined, is reported with its line."""

import re
import sys

import pytest

import llmspeed_lab as lab
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.jit.toolchain import find_host_compiler
from tests.emulator.many_kernels import Kernels

HOST = """
int helper(int x) { return x; }
template <class T> T generic(T x) { return x; }
struct Thing { int get() const { return 1; } };
int counter;
__global__ void other() { extern __shared__ int bytes[]; }
const int TABLE[2] = {1, 2};
"""
REFUSED = {
    "*x = helper(t);": "device code cannot call helper, which is a host function",
    "*x = generic(t);": "device code cannot call generic",
    "*x = Thing().get();": "device code cannot call get",
    "*x = counter;": "device code cannot use a host variable",
    "*x = TABLE[t];": "device code cannot use a host variable",
    "float a[*x];": "the size of an array in device code has to be a constant",
    "if (*x) exit(1);": "device code cannot call exit",
    "*x = rand();": "device code cannot call rand",
    "std::vector<int> all;": "device code cannot use std::vector",
    "throw 1;": "device code cannot use exceptions",
    "__shared__ int s = 0;": "a __shared__ variable cannot have an initial value",
    "extern __shared__ char bytes[];": "a name is declared with two types",
    "helper<<<1, 1>>>(t);": "the emulator lacks launches from a kernel",
    "#include <cub/cub.cuh>": "the emulator lacks CUB",
    "#include <thrust/device_vector.h>": "the emulator lacks Thrust",
    "*x = tex2D<float>(0, t, t);": "the emulator lacks textures",
    'asm("nonsense.b32 %0;" : "=r"(*x));': "the emulator lacks the PTX instruction nonsense",
    'asm("mma.sync.aligned.kind::f8f6f4.m16n8k32.row.col.f32.e2m1.e2m1.f32 {%0}, {0}, {0}, {0};"'
    ' : "=r"(*x));': "the emulator lacks the PTX instruction mma.sync.aligned.kind::f8f6f4",
    "cudaMemAllocNodeParams node;": "the emulator lacks cudaMemAllocNodeParams",
    "*x = time < 0;": "(none of that name is declared here|ordered comparison|expected '>')",
}


@pytest.mark.parametrize("line", REFUSED)
def test_what_does_not_build(line):
    kernels = Kernels(HOST, only=("1, 1", f"\n{line}\n"))
    number = kernels.source.split("\n").index(line) + 1
    message = rf"your_kernel.cu:{number}: .*{REFUSED[line]}.*\n  {re.escape(line[:60])}"
    with pytest.raises(lab.BuildError, match=message):
        kernels.run("only")


def test_a_launch_whose_chevrons_are_too_far_apart():
    with pytest.raises(lab.BuildError, match=r"your_kernel.cu:\d+: .* only before its last >"):
        Kernels("", only=("KERNEL<<<1, 1> > >(x)", "")).run("only")


UNDEFINED = {
    "sum": ("float s;\nfor (int k = 0; k < 2; ++k) s += k; // !\n*x = s;", "variable s, which"),
    "maximum": ("float a = 0, m;\nm = fmaxf(m, a); // !", "variable m, which has no value"),
    "array": ("int sums[2][2]; sums[0][0] = 0;\nsums[t][0]++; // !", r"sums, .* thread \(1, "),
    "member": ("float2 w; w.x = 1;\n*x = w.x + w.y; // !", "variable w,"),
    "pointer": ("int* p;\n*p = 1; // !", "variable p,"),
    "counter": ("for (int k; k < 2; ++k) x[t] = 1; // !", "variable k,"),
    "shift": ("x[t] = 1u << (31 + t); // !", r"a shift by 32 bits .* thread \(1, "),
    "negative": ("x[t] = (unsigned)(-1.0f * t); // !", r"converting a float .* thread \(1, "),
    "large": ("x[t] = 3e9f + t; // !", "converting a float"),
    "not_a_number": ('x[t] = (int)nanf(""); // !', "converting a float"),
    "returned": ("*(int4*)(x - 4) = apart(); // !", "out-of-bounds 16-byte write"),
    "overloaded": ("*(int4*)(x - 4) = spread(1.0f); // !", "out-of-bounds 16-byte write"),
    "passed": ("x[t] = first(*(int4*)(x - 4), 2); // !", "out-of-bounds 16-byte read"),
}
KERNELS = Kernels(
    """__device__ int on_device() { return 1; }
    __device__ __noinline__ int4 apart() { return {1, 2, 3, 4}; }
    __device__ int4 spread(int v) { return {v, v, v, v}; }
    __device__ int4 spread(float v) { return spread(int(v)); }
    __device__ int first(int4 v, int turns) { return turns ? first(v, turns - 1) : v.x; }""",
    **{name: ("1, 2", body) for name, (body, _) in UNDEFINED.items()},
    from_host=("KERNEL<<<1, on_device()>>>(x)", ""),
)


@pytest.mark.parametrize("name", UNDEFINED)
def test_what_is_undefined(name):
    if name == "member" and find_host_compiler().kind == "clang++":
        pytest.skip("clang shows the tracer no member of a local struct")
    KERNELS.assert_reports(name, UNDEFINED[name][1])


@pytest.mark.skipif(sys.platform != "linux", reason="Apple's linker names no line")
def test_a_function_that_is_never_defined():
    kernels = Kernels("int elsewhere(int);", only=("1, elsewhere(1)", ""))
    with pytest.raises(lab.BuildError, match=r"your_kernel.cu:\d+: undefined .*elsewhere\(int\)"):
        kernels.run("only")


def test_host_code_cannot_call_a_device_function():
    KERNELS.assert_reports("from_host", "host code calls a __device__ function at your_kernel.cu")


def test_an_answer_whose_sum_has_no_first_value_fails():
    exercise = exercise_for("gemm/naive")
    answer, edits = re.subn(r"(float sum) = [^;]*;", r"\1;", exercise.solution)
    assert edits == 1
    assert re.search(r"variable sum, .* your_kernel.cu:\d+", exercise.grade(answer).message)
