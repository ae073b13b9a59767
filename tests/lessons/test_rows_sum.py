"""Lesson 03: what its pictures show, and the answers to its exercise."""

import pytest

from llmspeed_lab.lessons.rows_sum import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize(
    ("method", "writers"), [(0, [1, 128]), (1, [128, 64, 32, 16, 8, 4, 2, 1, 1]), (2, [4, 1])]
)
def test_the_threads_that_write_at_each_step(method, writers):
    assert [len(step.threads) for step in pictures.writes_of(method)] == writers


WRONG = {
    "around -1e\\+06: 9 of 9 values are wrong": [("top = -INFINITY", "top = 0")],
    "divergent barrier": [("  float top = -", "if (threadIdx.x >= cols) return; float top = -")],
    "values are wrong": [("half = 16", "half = 8")],
    "missing barrier|race": [("  __syncthreads();\n", "")],
    "each was read 8 times": [
        ("col = threadIdx.x;", "col = threadIdx.x % 32;"),
        ("+= THREADS", "+= 32"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "shuffles down, twice": [
        ("__shfl_xor_sync", "__shfl_down_sync"),
        ("if (threadIdx.x > 0) return;", "if (threadIdx.x >= 32) return;"),
        (
            "for (int warp = 1; warp < WARPS; ++warp) top = fmaxf(top, of_warps[warp]);",
            "top = warp_max(of_warps[threadIdx.x % WARPS]); if (threadIdx.x == 0)",
        ),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
