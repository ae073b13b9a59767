"""Lesson 02: what its pictures show, and the answers to its exercise."""

import pytest

from llmspeed_lab.lessons.rows_add import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize("count", pictures.COUNTS)
def test_each_element_has_the_thread_that_the_formula_gives(count):
    owners = pictures.elements_by_thread(count)
    assert owners == {divmod(i, pictures.THREADS): i for i in range(count)}


ONE_BY_ONE = [("if (first + 4 <= n)", "if (false)"), ("i < n;", "i < min(first + 4, n);")]
STORED_ONE_BY_ONE = [
    ("*(float4*)(out + first) =", "const float4 sum ="),
    ("b.w);", "b.w); for (int i = 0; i < 4; ++i) out[first + i] = (&sum.x)[i];"),
]
WRONG = {
    "out-of-bounds": [("first + 4 <= n", "first < n")],
    "On n=1: .* never written": [("int i = first;", "int i = n;")],
    "never written": [("n + 4 * THREADS - 1) / (4 * THREADS)", "max(n / (4 * THREADS), 1))")],
    "step 1 is done. A thread still loads x 4 bytes": ONE_BY_ONE,
    "still stores to out 4 bytes": STORED_ONE_BY_ONE,
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

GRID_STRIDE = """
__global__ void kernel(float alpha, const float* x, const float* y, float* out, int n) {
  const int thread = blockIdx.x * blockDim.x + threadIdx.x;
  for (int v = thread; v < n / 4; v += gridDim.x * blockDim.x) {
    float4 a = ((const float4*)x)[v], b = ((const float4*)y)[v];
    b.x += alpha * a.x, b.y += alpha * a.y, b.z += alpha * a.z, b.w += alpha * a.w;
    ((float4*)out)[v] = b;
  }
  if (const int i = n / 4 * 4 + thread; i < n) out[i] = fmaf(alpha, x[i], y[i]);
}
extern "C" void axpy(float alpha, const float* x, const float* y, float* out, int n) {
  kernel<<<8, 64>>>(alpha, x, y, out, n);
}
"""
test_a_right_answer_in_another_style_passes = accepting(NAME, {"a grid-stride loop": GRID_STRIDE})
