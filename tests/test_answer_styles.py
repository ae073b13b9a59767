"""Right answers that are not written like our solutions pass too."""

import pytest

from llmspeed_lab.exercises.catalogue import exercise_for
from tests.test_exercises import edited

pytestmark = pytest.mark.slow

ATTEND = """
extern "C" void attend(const float* q, const float* k, const float* v, float* out, int queries,
                       int keys) {
  attend_kernel<<<queries, 32>>>(q, k, v, out, queries, keys);
}
"""
A_TILE_OF_KEYS_AT_A_TIME = """
#include "attention/softmax.cuh"
__global__ void attend_kernel(const float* q, const float* k, const float* v, float* out,
                              int queries, int keys) {
  const int d = threadIdx.x, seen = keys - queries + blockIdx.x + 1;
  const float my_q = q[blockIdx.x * 32 + d];
  float top = -INFINITY, sum = 0, total = 0;
  for (int first = 0; first < seen; first += 128) {
    const int count = min(128, seen - first);
    float scores[128], new_top = top;
    for (int j = 0; j < count; ++j) {
      scores[j] = sum_over_lanes<32>(my_q * k[(first + j) * 32 + d]);
      new_top = fmaxf(new_top, scores[j]);
    }
    sum *= __expf(top - new_top), total *= __expf(top - new_top), top = new_top;
    for (int j = 0; j < count; ++j) {
      sum += __expf(scores[j] - top);
      total += __expf(scores[j] - top) * v[(first + j) * 32 + d];
    }
  }
  out[blockIdx.x * 32 + d] = total / sum;
}
"""
EACH_LANE_ITS_OWN_KEYS = """
#include "attention/softmax.cuh"
__global__ void attend_kernel(const float* q, const float* k, const float* v, float* out,
                              int queries, int keys) {
  const float my_q = q[blockIdx.x * 32 + threadIdx.x];
  float query[32], totals[32] = {}, top = -INFINITY, sum = 0;
  for (int d = 0; d < 32; ++d) query[d] = __shfl_sync(~0u, my_q, d);
  for (int key = threadIdx.x; key <= keys - queries + int(blockIdx.x); key += 32) {
    float score = 0;
    for (int d = 0; d < 32; ++d) score += query[d] * k[key * 32 + d];
    const float new_top = fmaxf(top, score), old = expf(top - new_top), p = expf(score - new_top);
    for (int d = 0; d < 32; ++d) totals[d] = totals[d] * old + p * v[key * 32 + d];
    sum = sum * old + p, top = new_top;
  }
  const float share = expf(top - max_over_lanes<32>(top));
  sum = sum_over_lanes<32>(sum * share);
  for (int d = 0; d < 32; ++d) {
    const float total = sum_over_lanes<32>(totals[d] * share);
    if (d == threadIdx.x) out[blockIdx.x * 32 + d] = total / sum;
  }
}
"""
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
VECTORS = """
__global__ void gated_kernel(const float* gate, const float* up, float* out, int n) {
  const int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i + 4 <= n) {
    const float4 a = *(const float4*)(gate + i), b = *(const float4*)(up + i);
    *(float4*)(out + i) = make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w);
  } else {
    for (int j = i; j < n; ++j) out[j] = gate[j] * up[j];
  }
}
extern "C" void gated(const float* gate, const float* up, float* out, int n) {
  gated_kernel<<<(n + 511) / 512, 128>>>(gate, up, out, n);
}
"""
ONLINE_SOFTMAX = """
__global__ void kernel(const float* scores, float* out, int cols) {
  scores += blockIdx.x * cols, out += blockIdx.x * cols;
  float top = -3e38f, sum = 0;
  const auto join = [&](float its_top, float its_sum) {
    const float new_top = fmaxf(top, its_top);
    sum = sum * expf(top - new_top) + its_sum * expf(its_top - new_top), top = new_top;
  };
  for (int col = threadIdx.x; col < cols; col += 32) join(scores[col], 1);
  for (int step = 16; step > 0; step /= 2) {
    const float its_top = __shfl_down_sync(~0u, top, step);
    join(its_top, __shfl_down_sync(~0u, sum, step));
  }
  top = __shfl_sync(~0u, top, 0), sum = __shfl_sync(~0u, sum, 0);
  for (int col = threadIdx.x; col < cols; col += 32) out[col] = scores[col] - top - logf(sum);
}
extern "C" void log_softmax(const float* scores, float* out, int rows, int cols) {
  kernel<<<rows, 32>>>(scores, out, cols);
}
"""
# A whole answer, or edits of the solution.
STYLES = {
    "a textbook's habits": ("gemm/naive", TEXTBOOK),
    "vectors": ("gemm/coalesced", VECTORS),
    "online": ("attention/naive", ONLINE_SOFTMAX),
    "tiles of keys": ("attention/flash", A_TILE_OF_KEYS_AT_A_TIME + ATTEND),
    "keys shared out": ("attention/flash", EACH_LANE_ITS_OWN_KEYS + ATTEND),
    "more padding": ("gemm/wmma", [("DEPTH + 8", "DEPTH + 24")]),
    "another swizzle": ("gemm/mma", [("(c ^ r % 8)", "(c + r) % 8")]),
    "four warps to a block, and a key read twice": (
        "attention/backward",
        [
            ("query = blockIdx.x, d = threadIdx.x;", "query = blockIdx.x * 4 + threadIdx.y;"),
            (
                "  const int last_seen",
                "if (query >= in.queries) return; int d = threadIdx.x, last_seen",
            ),
            ("<<<queries, D>>>", "<<<(queries + 3) / 4, dim3(D, 4)>>>"),
            ("ds * k;", "ds * in.k[key * D + d];"),
        ],
    ),
    "a clamped index": (
        "model/rms_norm",
        [
            (
                "col < width ? x[col] : 0",
                "i * LANES < width ? x[min(col, width - 1)] * (col < width) : 0",
            )
        ],
    ),
    "a vector for each lane": (
        "attention/decode",
        [
            ("i * LANES + lane", "lane * PER_LANE + i"),
            (
                "sum += weight;",
                "sum += weight; float4 part = ((const float4*)parts)[row * 32 + lane];",
            ),
            ("parts[row * D + column(i)]", "(&part.x)[i]"),
        ],
    ),
    "one block fetches all of w": (
        "gemm/persistent",
        [
            (
                "const int row = ptx::cluster_rank() * PART_ROWS;",
                "for (int row = 0; row < SIDE && ptx::cluster_rank() == 0; row += PART_ROWS)",
            )
        ],
    ),
}


@pytest.mark.parametrize(("name", "style"), STYLES.values(), ids=STYLES)
def test_it_passes(name, style):
    exercise = exercise_for(name)
    answer = style if isinstance(style, str) else edited(exercise.solution, style)
    verdict = exercise.grade(answer, seed=1)
    assert verdict.passed, verdict.message
