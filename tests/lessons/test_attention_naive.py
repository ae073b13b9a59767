"""Lesson 20: the answers to its exercise."""

from llmspeed_lab.lessons.attention_naive import NAME
from tests.lessons.support import accepting, refusing

SHUFFLED_SUM = "for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(~0u, sum, bit);"
# One lane does it all, and reads its row only once.
ALONE = """lane = threadIdx.x;
  alignas(16) float row[256];
  if (cols % 4 == 0) {
    if (lane > 0) return;
    for (int i = 0; i < cols / 4; ++i) ((float4*)row)[i] = ((const float4*)scores)[i];
    float top = -INFINITY, sum = 0;
    for (int col = 0; col < cols; ++col) top = fmaxf(top, row[col]);
    for (int col = 0; col < cols; ++col) sum += expf(row[col] - top);
    for (int col = 0; col < cols; ++col) out[col] = row[col] - top - logf(sum);
    return;
  }
"""
SHUFFLED_TOP = (
    "for (int bit = 16; bit > 0; bit /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, bit));"
)
WAIT = "__syncwarp();"

WRONG = {
    "of 300 ± 1: .* wrong": [("scores[col] - top", "scores[col]")],
    "of -300 ± 1: .* wrong": [("top = -INFINITY", "top = 0")],
    "of 0 ± 1000: .* wrong": [
        ("scores[col] - top - logf(sum)", "logf(expf(scores[col] - top) / sum)")
    ],
    "x32 scores .* wrong": [("sum += __shfl_xor_sync", "sum += __shfl_down_sync")],
    "read 34 times": [
        ("col = lane; col < cols; col += 32) top", "col = 0; col < cols; ++col) top")
    ],
    "not coalesced": [
        ("lane = threadIdx.x;", "lane = threadIdx.x, share = (cols + 31) / 32;"),
        (
            "col = lane; col < cols; col += 32",
            "col = lane * share; col < min(cols, (lane + 1) * share); ++col",
        ),
    ],
    "no shared memory": [
        (
            SHUFFLED_SUM,
            "__shared__ float parts[32]; parts[lane] = sum; __syncthreads(); sum = 0;"
            "for (float part : parts) sum += part;",
        )
    ],
    "but the reads are not coalesced": [
        ("lane = threadIdx.x;", ALONE),
    ],
    "each lane does a whole row": [
        (
            "// out = log",
            "__device__ float all[99][32];\n#define parts all[blockIdx.x]\n// out = log",
        ),
        (
            SHUFFLED_SUM,
            f"parts[lane] = sum; {WAIT} sum = 0; for (float x : parts) sum += x; {WAIT}",
        ),
        (
            SHUFFLED_TOP,
            f"parts[lane] = top; {WAIT} for (float x : parts) top = max(top, x); {WAIT}",
        ),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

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
RIGHT = {
    "online": ONLINE_SOFTMAX,
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
