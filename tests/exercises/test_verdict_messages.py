"""A complaint names the fault that there is, and no other."""

import re

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.exercises.catalogue import exercise_for

pytestmark = pytest.mark.slow
EXERCISE = exercise_for("gemm/coalesced")


def complaint_about(product):
    return EXERCISE.grade(EXERCISE.solution.replace("gate[i] * up[i]", product), seed=0).message


def test_a_near_miss_shows_two_different_numbers_and_the_tolerance():
    message = complaint_about("gate[i] * up[i] * 1.000001f")
    found, exact, tolerance = map(
        float, re.search(r"is (\S+), and should be (\S+) to within (\S+)", message).groups()
    )
    assert 0 < tolerance < abs(found - exact)


@pytest.mark.parametrize("product", ["sqrtf(-1 - up[i] * up[i])", "out[i] + gate[i] * up[i]"])
def test_a_nan_that_was_stored_is_not_called_unwritten(product):
    assert "out[0], which is nan, and" in complaint_about(product)


def test_a_launcher_with_other_parameters():
    answer = EXERCISE.solution.replace("int n) {\n  constexpr", "int n, int m) {\n  constexpr")
    assert "takes 5 arguments, but needs the starter's 4" in EXERCISE.grade(answer).message


@pytest.fixture(scope="module")
def early_reader():
    return lab.compile_kernel("""
        __global__ void kernel(float* x, int when) {
          __shared__ float tile[64];
          const int t = threadIdx.x;
          if (when == 0 || (when == 2 && t < 63)) tile[t] = t;
          if (when > 0) __syncthreads();
          x[t] = tile[63 - t];
          __syncthreads();
          if (when == 1) tile[t] = t;
        }
        extern "C" void run(float* x, int when) { kernel<<<1, 64>>>(x, when); }
    """)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        (0, "a missing barrier?"),
        (1, "the write at your_kernel.cu:9 comes later"),
        (2, "no thread ever writes there"),
    ],
)
def test_a_read_of_unwritten_shared_memory_gives_its_cause(early_reader, when, cause):
    with pytest.raises(lab.KernelError, match=re.escape(f"({cause}) at your_kernel.cu:7")):
        early_reader.run(torch.zeros(64), when)


def test_the_tracer_sees_a_kernels_memcpy():
    module = lab.compile_kernel("""
        #include <string.h>
        __global__ void kernel(const float* x, float* y, int n) { memcpy(y, x, 4 * n); }
        extern "C" void run(const float* x, float* y, int n) { kernel<<<1, 1>>>(x, y, n); }
    """)
    traced = lab.trace(module.run, torch.ones(5), torch.zeros(5), 5)
    assert (traced.global_load_bytes, traced.global_store_bytes) == (20, 20)
