"""Lesson 14: what its pictures show, and the answers to its exercise."""

import pytest

import llmspeed_lab as lab
from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.gemm_wmma import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize("padding", pictures.PADDINGS)
def test_a_padded_square_predicts_the_traced_conflicts(padding):
    run, tiles = pictures.padded_run(padding), dict(block_m=128, block_n=128, block_k=64)
    traced = lab.trace(lab.stage("gemm/wmma"), run.a, run.b, padding=padding, **tiles)
    squares = 8 * 4 * 6 * 4  # warps, slices, fragments in a slice, squares in a fragment
    for warp, chunk, top in [(0, 0, 0), (3, 7, 0), (4, 1, 64)]:
        square = banks.square_of_a(run, warp, chunk)
        assert square.rows == list(range(top, top + 8))
        assert squares * (square.wavefronts - 1) == traced.bank_conflicts


ON_CUDA_CORES = """
  for (int e = lane; e < 16 * 16; e += 32) {
    float sum = 0;
    for (int k = 0; k < DEPTH; ++k) {
      sum += __half2float(a_tile[e / 16][k]) * __half2float(w_tile[e % 16][k]);
    }
    patch[e / 16][e % 16] = sum;
  }
"""
# Reads each element of the tiles once, and without a bank conflict.
BY_SHUFFLES = """
  half2 of_w[16];
  for (int col = 0; col < 16; ++col) of_w[col] = *(half2*)&w_tile[col][2 * lane];
  for (int row = 0; row < 16; ++row) {
    const float2 of_a = __half22float2(*(half2*)&a_tile[row][2 * lane]);
    for (int col = 0; col < 16; ++col) {
      const float2 other = __half22float2(of_w[col]);
      float sum = of_a.x * other.x + of_a.y * other.y;
      for (int bit = 16; bit > 0; bit /= 2) sum += __shfl_xor_sync(~0u, sum, bit);
      if (lane == 0) patch[row][col] = sum;
    }
  }
"""
STORE = "wmma::store_matrix_sync(&patch[0][0], sums, PATCH_STRIDE, wmma::mem_row_major);"

WRONG = {
    "values are wrong": [("wmma::col_major", "wmma::row_major")],
    r"224 bank conflicts:\n  112 at your_kernel.cu:\d+: wmma::load_matrix_sync": [
        ("DEPTH + 8", "DEPTH")
    ],
    "32 bank conflicts": [("DEPTH + 8", "DEPTH + 16")],
    "multiple of 16 bytes": [("DEPTH + 8", "DEPTH + 1")],
    "leave the multiplying to the tensor cores": [
        ("k < DEPTH; k += 16", "k < 0; k += 16"),
        (STORE, ON_CUDA_CORES),
    ],
    "the tensor cores did not compute them": [
        ("k < DEPTH; k += 16", "k < 0; k += 16"),
        (STORE, BY_SHUFFLES),
    ],
    r"On m=\d+, n=33: .* conflicts:\n  18 at your_kernel.cu:19: if": [
        (
            "__syncthreads();\n\n  wmma",
            "if (n > 16) patch[lane / 2][lane % 2] = 0; __syncthreads(); wmma",
        )
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "more padding": [("DEPTH + 8", "DEPTH + 24")],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
