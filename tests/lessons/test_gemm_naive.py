"""Lesson 10: the answers to its exercise."""

from llmspeed_lab.lessons.gemm_naive import NAME
from tests.lessons.support import accepting, refusing

WRONG = {
    "out-of-bounds": [("if (row >= m || col >= n) return;", "")],
    "never written": [("(n + 15) / 16", "max(n / 16, 1)")],
    "values are wrong": [("w[col * k + i]", "w[i * n + col]")],
    "written more than once": [
        ("float sum = bias[col];", "float& sum = out[row * n + col] = bias[col];")
    ],
    "global-memory race": [
        ("__global__ void", "__device__ float sum;\n__global__ void"),
        ("float sum = bias[col];", "sum = bias[col];"),
    ],
    "too few threads": [
        ("block(16, 16)", "block(1, 1)"),
        ("grid((n + 15) / 16, (m + 15) / 16)", "grid(n, m)"),
    ],
    "give each output its own": [
        ("row = blockIdx.y * blockDim.y + threadIdx.y;", "first = threadIdx.y;"),
        (
            "if (row >= m || col >= n) return;",
            "for (int row = first; row < m && col < n; row += 16) {",
        ),
        ("= sum;", "= sum; }"),
        (", (m + 15) / 16", ""),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

TEXTBOOK = r"""
#include "cuda_runtime.h"
#include <device_launch_parameters.h>
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <vector>
#include <stdio.h>
#include <string.h>
// #include <unistd.h>
/* # of threads: 256 */
#define CHECK(call) \
  do { if ((call) != cudaSuccess) { std::cerr << #call << std::endl; exit(1); } } while (0)
#define NAMED(part) linear_##part
static const std::vector<unsigned> SIZES = {256};

template <typename T>
__global__ void __launch_bounds__(256) NAMED(kernel)(const T* __restrict__ x, const T* w,
                                                     const T* bias, T* out, int m, int n, int k) {
  const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= m * n) return;
  __attribute__((aligned(16))) T sum = 0;
  _Pragma("unroll 4")
  for (int j = 0; j < k; ++j) sum += __ldg(&x[i / n * k + j]) * w[i % n * k + j];
  asm volatile("" ::: "memory");
  out[i] = sum + bias[i % n];
}

extern "C" {
cudaError_t linear(float* x, float* w, float* bias, float* out, size_t m, int64_t n, unsigned k,
                   cudaStream_t stream) {
  linear_kernel<float><<<(m * n + 255) / 256, SIZES[0], 0, stream>>>(x, w, bias, out, m, n, k);
  CHECK(cudaDeviceSynchronize());
  return cudaGetLastError();
}
}
"""
RIGHT = {
    "a textbook's habits": TEXTBOOK,
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
