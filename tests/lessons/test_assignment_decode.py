"""Assignment 82: answers that follow its hints reach each level, and mistakes stop at theirs."""

from llmspeed_lab.lessons.assignment_decode import NAME
from tests.lessons.support import reaching

# It rounds the rotated queries to FP16, which the solution does not.
UNFUSED = """
#include "attention/softmax.cuh"
__global__ void rope(const half* x, const float* angles, half* out, int stride) {
  const int d = threadIdx.x;
  x += blockIdx.x * 128;
  const float a = __half2float(x[d]), b = __half2float(x[d + 64]);
  out[blockIdx.x * stride + d] = a * angles[d] - b * angles[d + 64];
  out[blockIdx.x * stride + d + 64] = b * angles[d] + a * angles[d + 64];
}
__global__ void append(const half* v, half* out, int stride) {
  out[blockIdx.x * stride + threadIdx.x] = v[blockIdx.x * 128 + threadIdx.x];
}
__global__ void attend(const half* q, const half* k, const half* v, half* out, int rows, int n) {
  const int own = blockIdx.x * 128 + threadIdx.x;
  float top = -INFINITY, sum = 0, total[4] = {};
  for (int j = 0; j < n; ++j) {
    const int at = (blockIdx.x / 4 * rows + j) * 128 + threadIdx.x;
    float dot = 0;
    for (int i = 0; i < 128; i += 32) dot += __half2float(q[own + i]) * __half2float(k[at + i]);
    const float score = sum_over_lanes<32>(dot) / sqrtf(128), new_top = fmaxf(top, score);
    const float fix = expf(top - new_top), p = expf(score - new_top);
    sum = sum * fix + p, top = new_top;
    for (int i = 0; i < 4; ++i) total[i] = total[i] * fix + p * __half2float(v[at + 32 * i]);
  }
  for (int i = 0; i < 4; ++i) out[own + 32 * i] = total[i] / sum;
}
extern "C" void decode_step(const half* q, const half* k, const half* v, const float* angles,
                            half* k_cache, half* v_cache, float* scratch, half* out, int kv_heads,
                            int capacity, int position, cudaStream_t stream) {
  rope<<<4 * kv_heads, 64>>>(q, angles, (half*)scratch, 128);
  rope<<<kv_heads, 64>>>(k, angles, k_cache + position * 128, capacity * 128);
  append<<<kv_heads, 128>>>(v, v_cache + position * 128, capacity * 128);
  attend<<<4 * kv_heads, 32>>>((half*)scratch, k_cache, v_cache, out, capacity, position + 1);
}
"""

ANSWERS = {
    (0, "the new key"): [("? -sin : sin", "? sin : -sin")],
    (0, r"position=15: .* The first is out\["): [
        ("per_split, position + 1)", "per_split, position + 1) - 1"),
        ("position < end", "position <= end"),
    ],
    (0, r"position=2\d\d: .* The first is out\["): [("* splits, splits)", "* splits, 1)")],
    (1, "only by luck: global-memory race"): [("if (position < end)", "if (split == 0)")],
    (2, "they take 4 launches"): UNFUSED,
    (3, "one block loads 1,024 rows"): [("FEWEST_KEYS = 128", "FEWEST_KEYS = 1 << 20")],
    (3, "a lane loads 8 bytes"): [("PER_LANE = 8", "PER_LANE = 4")],
}
test_a_typical_mistake_is_refused = reaching(NAME, ANSWERS)
