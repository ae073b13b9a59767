"""Assignment 81: answers that follow its hints reach each level, and mistakes stop at theirs."""

from llmspeed_lab.lessons.assignment_attention import NAME
from tests.lessons.support import edited, reaching

NAIVE = """
#include <cuda_fp16.h>
__global__ void kernel(const half* q, const half* k, const half* v, half* out, int length) {
  const int head = blockIdx.y * length * 64, first = blockIdx.x * 64, query = first + threadIdx.x;
  float mine[64], total[64] = {}, top = -INFINITY, sum = 0;
  // load q
  for (int d = 0; d < 64 && query < length; ++d) mine[d] = __half2float(q[head + query * 64 + d]);
  for (int start = 0; start <= first; start += 64) {
    const half *keys = k + head + start * 64, *values = v + head + start * 64;
    for (int j = 0; j < 64 && start + j <= query && query < length; ++j) {
      float score = 0;
      for (int d = 0; d < 64; ++d) score += mine[d] * __half2float(keys[j * 64 + d]) / 8;
      const float new_top = fmaxf(top, score), fix = expf(top - new_top), p = expf(score - new_top);
      sum = sum * fix + p, top = new_top;
      for (int d = 0; d < 64; ++d) total[d] = total[d] * fix + p * __half2float(values[j * 64 + d]);
    }
  }
  for (int d = 0; d < 64 && query < length; ++d) out[head + query * 64 + d] = total[d] / sum;
}
extern "C" void attention(const half* q, const half* k, const half* v, half* out, int heads,
                          int length, cudaStream_t stream) {
  kernel<<<dim3((length + 63) / 64, heads), 64, 0, stream>>>(q, k, v, out, length);
}
"""
TILED = edited(
    NAIVE,
    [
        (
            "// load q",
            """__shared__ half keys[4096], values[4096];
            const auto copy = [&](half* to, const half* from, int start) {
              __syncthreads();
              for (int e = threadIdx.x; e < 4096 && start + e / 64 < length; e += 64)
                to[e] = from[e];
              __syncthreads();
            };
            copy(keys, q + head + first * 64, first);""".replace("\n            ", "\n"),
        ),
        ("q[head + query * 64 + d]", "keys[threadIdx.x * 64 + d]"),
        (
            "const half *keys = k + head + start * 64, *values = v + head + start * 64;",
            "copy(keys, k + head + start * 64, start), copy(values, v + head + start * 64, start);",
        ),
        (
            "for (int d = 0; d < 64 && query < length; ++d) out[head + query * 64 + d] =",
            "__syncthreads(); for (int d = 0; d < 64; ++d) keys[threadIdx.x * 64 + d] =",
        ),
        ("/ sum;", "/ sum; copy(out + head + first * 64, keys, first);"),
    ],
)

ANSWERS = {
    (0, "length=16: .* values are wrong"): [("if (step == diagonal) hide_later_keys(scores);", "")],
    (0, "scores around -200"): [("top[2] = {-INFINITY, -INFINITY}", "top[2] = {}")],
    (0, r"length=1\d\d: .* values are wrong"): [("output.at(r, c) *= correction;", "")],
    (2, "global store sectors, and the budget"): NAIVE,
    (2, "global load sectors, and the budget"): TILED.replace("start <= first", "start < length"),
    (3, "the tensor cores did 0"): TILED,
    (3, "bank conflicts:.*load_fragment_b"): [(" ^ row % 8 * CHUNK", "")],
}
test_a_typical_mistake_is_refused = reaching(NAME, ANSWERS)
