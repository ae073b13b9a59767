"""Assignment 80: answers that follow its hints reach each level, and mistakes stop at theirs."""

import re

import pytest

from llmspeed_lab.cli import main
from llmspeed_lab.exercises.catalogue import exercise_for
from llmspeed_lab.exercises.resemblance import copied_share
from llmspeed_lab.lessons.assignment_gemm import NAME
from llmspeed_lab.widgets.verdicts import verdict_page
from tests.exercises.notebooks import save
from tests.lessons.support import edited, reaching

EXERCISE = exercise_for(NAME)
LAUNCHER = """
extern "C" void matmul(const float* a, const float* b, float* c, int m, int n, int k,
                       cudaStream_t stream) {
  kernel<<<dim3((n + SIDE - 1) / SIDE, (m + SIDE - 1) / SIDE), 256, 0, stream>>>(a, b, c, m, n, k);
}
"""
NAIVE = f"""
constexpr int SIDE = 16;
__global__ void kernel(const float* a, const float* b, float* c, int m, int n, int k) {{
  const int row = blockIdx.y * 16 + threadIdx.x / 16, col = blockIdx.x * 16 + threadIdx.x % 16;
  if (row >= m || col >= n) return;
  float sum = 0;
  for (int i = 0; i < k; ++i) sum += a[row * k + i] * b[i * n + col];
  c[row * n + col] = sum;
}}{LAUNCHER}"""
TILED = f"""
constexpr int SIDE = 64;
__global__ void kernel(const float* a, const float* b, float* c, int m, int n, int k) {{
  __shared__ float a_tile[64][16], b_tile[16][64];
  const int t = threadIdx.x, top = blockIdx.y * 64, left = blockIdx.x * 64;
  float sums[4][4] = {{}};
  for (int s = 0; s < k; s += 16) {{
    for (int e = t; e < 1024; e += 256) {{
      const int row = top + e / 16, col = left + e % 64;
      a_tile[e / 16][e % 16] = row < m && s + e % 16 < k ? a[row * k + s + e % 16] : 0;
      b_tile[e / 64][e % 64] = col < n && s + e / 64 < k ? b[(s + e / 64) * n + col] : 0;
    }}
    __syncthreads();
    for (int x = 0; x < 16; ++x) {{
      float of_a[4], of_b[4];
      for (int i = 0; i < 4; ++i) of_a[i] = a_tile[t / 16 + 16 * i][x];
      for (int j = 0; j < 4; ++j) of_b[j] = b_tile[x][t % 16 + 16 * j];
      for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] += of_a[i / 4] * of_b[i % 4];
    }}
    __syncthreads();  // the second
  }}
  for (int i = 0; i < 16; ++i) {{
    const int row = top + t / 16 + 16 * (i / 4), col = left + t % 16 + 16 * (i % 4);
    if (row < m && col < n) c[row * n + col] = sums[i / 4][i % 4];
  }}
}}{LAUNCHER}"""
# Two blocks share out k, and the second counts on the first having finished.
SPLIT_K = edited(
    NAIVE,
    [
        ("int i = 0; i < k; ++i", "int i = blockIdx.z; i < k; i += 2"),
        ("= sum;", "= sum + (blockIdx.z ? c[row * n + col] : 0);"),
        ("/ SIDE), 256", "/ SIDE, 2), 256"),
    ],
)

ANSWERS = {
    (0, "values are wrong.*cause may be a shared-memory race"): TILED.replace(
        "__syncthreads();  // the second", ""
    ),
    (0, "out-of-bounds"): [("row >= rows || col >= cols", "row >= rows")],
    # With a race overlooked, the other checks still hold: here host code touches device memory.
    (0, "global-memory race"): SPLIT_K.replace("m, n, k);\n}", "m, n, k); c[0] = a[0];\n}"),
    (1, "^On m=32.*right, but only by luck: global-memory race"): SPLIT_K,
    (2, r"global load sectors, and the budget is 16,384:\n.* at your_kernel.cu:7: for"): NAIVE,
    (3, "shared load wavefronts, and the budget is"): TILED,
    (3, r"bank conflicts:\n.*slices.a\[a_k \+ i\]"): [("[TILE + 4]", "[TILE]")],
    (3, "fetches 8 bytes for each lane"): [
        (
            "return vector_at<4>(matrix + int64_t(row) * cols + col);",
            "const float2* x = (const float2*)(matrix + row * cols + col);"
            "const float2 low = x[0], high = x[1]; return {low.x, low.y, high.x, high.y};",
        )
    ],
}
test_a_typical_mistake_is_refused = reaching(NAME, ANSWERS)


@pytest.mark.slow
def test_a_verdict_has_each_level_and_only_the_next_ones_hints():
    markup = verdict_page(EXERCISE, EXERCISE.grade(SPLIT_K, seed=0)).markup
    assert re.findall(r"([✓✗○]) (?:<b>)?Level (\d)", markup) == [*zip("✓✗○○", "1234", strict=True)]
    assert "needs a barrier" in markup
    assert "64 x 64" not in markup


@pytest.mark.slow
def test_the_grades_have_the_levels_and_note_a_copy(tmp_path, capsys):
    disguised = re.sub("//.*", "", EXERCISE.solution).replace("const int ", "int ")
    for old, new in [("accumulators", "acc"), ("TILE", "BM"), ("Four", "V4"), ("next_", "pf_")]:
        disguised = disguised.replace(old, new)
    for student, cells in {"honest": [TILED, "a try at level 4"], "sly": [disguised]}.items():
        save(tmp_path / student / "80.ipynb", *(f"%%exercise {NAME}\n{cuda}" for cuda in cells))
    assert main(["check", "--csv", str(tmp_path)]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        "honest,3 of 4 levels,",
        'sly,passed,"80.ipynb: it has 100% of the solution\'s text, names aside"',
    ]


def test_a_short_exercise_has_too_few_forms_to_call_one_a_copy():
    short = exercise_for("gemm/tiled")
    assert copied_share(short, short.solution) is None
