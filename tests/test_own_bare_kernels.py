"""Kernels that are launched from Python, and `compile_kernel`'s defines and folders."""

import numpy as np
import pytest
import torch

import llmspeed_lab as lab

SOURCE = """
#include <cuda_fp16.h>
#include <stdexcept>

__global__ void saxpy(const float* __restrict__ x, float* y, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

namespace shapes {
static __global__ void sides(int (*out)[3]) {
  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z) return;
  out[0][0] = gridDim.x, out[0][1] = gridDim.y, out[0][2] = gridDim.z;
  out[1][0] = blockDim.x, out[1][1] = blockDim.y, out[1][2] = blockDim.z;
}
}

enum class Sign { plus, minus };
extern "C" __global__ void reverse(half* x, half by, Sign sign, int last) {
  extern __shared__ half staged[];
  staged[last - threadIdx.x] = sign == Sign::plus ? x[threadIdx.x] + by : x[threadIdx.x] - by;
  __syncthreads();
  x[threadIdx.x] = staged[last - blockDim.x + 1 + threadIdx.x];
}

template <class T, int STEP>
__global__ void count(T* x) { x[threadIdx.x] = threadIdx.x * STEP; }

#define FILL(name, value) __global__ void name(int* x) { *x = value; }
#if N > 1
FILL(many, N)
#else
FILL(one, 1)
#endif

struct Pair { int a, b; };
__global__ void takes_others(Pair pair, float (*function)(float)) {}
__global__ void twice(int* x) {}
__global__ void twice(float* x) {}

extern "C" unsigned long long all_ones() { return ~0ull; }
extern "C" void throws() { throw std::invalid_argument("n is odd"); }
"""
WITH_STATE = """
__constant__ int step;
template <int N>
__global__ void stepped(int* x) { *x = N * step; }
extern "C" void set(int* x, int value) { cudaMemcpyToSymbol(step, &value, sizeof value); }
"""


@pytest.fixture(scope="module")
def module():
    return lab.compile_kernel(SOURCE, defines={"N": 7})


def test_a_kernel_is_launched_as_in_numba(module, device):
    x, y = torch.arange(100.0, device=device), torch.ones(100, device=device)
    module.saxpy[np.int64(4), 32](x, y, 2, 99)
    assert y.tolist() == [*range(1, 199, 2), 1]


def test_grids_and_blocks_have_up_to_three_sides(module, device):
    out = torch.zeros(2, 3, dtype=torch.int32, device=device)
    module.sides[(2, 3), [4, 1, 2]](out)
    assert out.tolist() == [[2, 3, 1], [4, 1, 2]]
    assert module["shapes::sides"] is module.sides


@pytest.mark.parametrize("halves", [4, 30_000])
def test_dynamic_shared_memory_is_asked_for_where_it_has_to_be(module, device, halves):
    x = torch.arange(4, dtype=torch.float16, device=device)
    module.reverse[1, 4, 2 * halves](x, 0.5, 1, halves - 1)
    assert x.tolist() == [2.5, 1.5, 0.5, -0.5]


def test_a_template_is_named_with_its_arguments(module, device):
    x = torch.zeros(3, dtype=torch.int64, device=device)
    module["count<long long, N + 1>"][1, 3](x)
    assert x.tolist() == [0, 8, 16]


def test_macros_decide_which_kernels_there_are(module, device):
    module.many[1, 1](x := torch.zeros(1, dtype=torch.int32, device=device))
    assert (x.item(), hasattr(module, "one")) == (7, False)


def test_a_bare_kernel_is_checked_and_traced(module):
    x = torch.ones(32)
    assert lab.trace(module.saxpy[1, 32], x, x, 1, 32).global_load_sectors == 8
    with pytest.raises(lab.KernelError, match=r"out-of-bounds .* your_kernel.cu:7"):
        module.saxpy[1, 64](x, x, 1, 33)
    with pytest.raises(lab.KernelError, match=r"cannot allow 1048576 bytes .* on this GPU$"):
        module.saxpy[1, 32, 2**20](x, x, 1, 32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("m.saxpy(x, x, 1, 4)", r"needs its launch's sizes: saxpy\[grid, block\]\(x: float32"),
        ("m.saxpy[4]", r"takes \[grid, block\] or"),
        ("m.saxpy[4 / 2, 1]", "grid is 2.0, but must be an int"),
        ("m.saxpy[0, 1]", "grid.x is 0, but must be from 1"),
        ("m.saxpy[(1, 70_000), 1]", "grid.y is 70,000, but must be from 1 to 65,535"),
        ("m.saxpy[1, (64, 32)]", "more than 1024 threads"),
        ("m.saxpy[1, 1, -1]", "shared_bytes is -1"),
        ("m.saxpy[1, 1](x, x, 1)", "takes 4 arguments, but got 3"),
        ("m.saxpy[1, 1](x.double(), x, 1, 4)", "x is torch.float64, but its C type needs"),
        ("m.saxpy[1, 1](x, x, 1, 2**31)", "n is 2147483648, but int32 holds"),
        ("m.takes_others[1, 1](1, None)", "pair has a C type that Python cannot pass"),
        ("m['count']", r'give its arguments, as in module\["count<T, STEP>"\]'),
        ("m['count<1>']", "count<1> does not fit the template"),
        ("m['twice']", "twice is overloaded"),
        ("m['saxpy<1>']", "saxpy is no template"),
        ("m['other<1>']", "no launcher or kernel 'other'"),
    ],
)
def test_a_bad_launch(module, call, message):
    with pytest.raises(lab.InputError, match=message):
        eval(call, {"m": module, "x": torch.ones(4)})


def test_a_launchers_result_and_exception(module):
    assert module.all_ones() == 2**64 - 1
    with pytest.raises(lab.KernelError, match="failed: n is odd"):
        module.throws()


@pytest.mark.full
def test_under_torch_compile(module):
    def step(x):
        module.saxpy[(len(x) + 31) // 32, 32](x, y := torch.ones_like(x), 3.0, len(x))
        return y + 1

    step = torch.compile(step, backend="aot_eager", fullgraph=True)
    for n in (3, 40):
        assert step(torch.ones(n)).tolist() == [5] * n


def test_a_template_shares_the_sources_variables(device):
    module, x = lab.compile_kernel(WITH_STATE), torch.zeros(1, dtype=torch.int32, device=device)
    stepped = module["stepped<3>"]
    module.set(x, 5)
    stepped[1, 1](x)
    assert x.item() == 15
    with pytest.raises(lab.InputError, match="before the first call"):
        module["stepped<4>"]


def test_defines_and_folders_reach_an_edited_stage(tmp_path):
    (tmp_path / "twice.h").write_text("#define TWICE(x) (FACTOR * (x))\n")
    text = lab.stage("gemm/naive").source.read_text().replace("+= a * b", "+= TWICE(a * b)")
    settings = {"like": "gemm/naive", "include": [tmp_path]}
    mine = lab.compile_kernel(f"#include <twice.h>\n{text}", defines={"FACTOR": 2.0}, **settings)
    assert mine(torch.ones(1, 3), torch.ones(3, 1)).item() == 6
    with pytest.raises(lab.InputError, match="ELEMENT is set by the stage"):
        lab.compile_kernel(text, defines={"ELEMENT": "fp16"}, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"defines": ["N=1"]}, "defines is a list"),
        ({"defines": {"N=1": 1}}, "cannot be the name of a macro"),
        ({"defines": {"N": None}}, "N is a NoneType"),
        ({"defines": {"N": "1\n#error"}}, "must be one line"),
        ({"include": "no/such/folder"}, "it is not a folder"),
        ({"include": [3]}, "must be a list of folders"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(lab.InputError, match=message):
        lab.compile_kernel(SOURCE, **settings)


def test_a_cells_kernels_take_only_names_that_are_free(shell):
    shell.user_ns["saxpy"] = "mine"
    compiled = shell.run_cell_magic("cuda", "-D N=7", SOURCE.removeprefix("\n"))
    assert (shell.user_ns["saxpy"], shell.user_ns["many"]) == ("mine", compiled.many)
