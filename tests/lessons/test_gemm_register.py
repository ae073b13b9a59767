"""Lesson 13: what its pictures show, and the answers to its two exercises."""

import itertools

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.gemm import steps
from llmspeed_lab.lessons.drawing.gemm_traces import LANES, run_block
from llmspeed_lab.lessons.gemm_register import NAME, layouts
from tests.lessons.support import accepting, refusing


def test_the_nest_gives_each_lane_the_outputs_that_it_stores():
    tiles = dict(block_m=128, block_n=128, block_k=16, thread_m=8, thread_n=8)
    run = run_block(NAME, (128, 128, 16), **tiles)
    for warp, lane in itertools.product(range(8), range(LANES)):
        top, left = warp // layouts.WARPS_N * 32, warp % layouts.WARPS_N * 64
        squares = layouts.squares_of((8, 8), lane)
        drawn = {(top + 4 * row + i, left + 4 * col) for row, col in squares for i in range(4)}
        assert {cells[lane] for cells in run.touching(run.out, warp)} == drawn


@pytest.mark.parametrize(("step", "interleaved"), [(2, False), (3, True)])
def test_the_drawn_banks_predict_the_traced_conflicts(step, interleaved):
    banks = [vector % 8 for vector in layouts.first_reads(8, interleaved=interleaved)]
    wavefronts = max(map(banks.count, banks))
    traced = lab.trace(steps.REGISTER_PROBE, torch.ones(128, 16), torch.ones(16, 128), step=step)
    reads_by_eight_lanes = 256 // 8 * 16 * 2  # for 16 values of k, and two vectors of b
    assert traced.bank_conflicts == reads_by_eight_lanes * (wavefronts - 1)


WRONG = {
    "values are wrong": [("a_held[i] * b_held[j]", "a_held[j] * b_held[i]")],
    "wavefronts, and the budget": [
        ("a_held[i] * b_held[j]", "a_held[i] * *(volatile float*)&b_tile[k][x + SIDE * j]")
    ],
    "from global memory more than once": [
        ("= a_tile[y + SIDE * i][k]", "= a[min(top + y + SIDE * i, m - 1) * RANK + k]")
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

STORES = """    *(float4*)&a_tile[buffer][y][4 * x] = a_next;
    *(float4*)&b_tile[buffer][y][4 * x] = b_next;
"""
END_OF_STEP = "    }\n  }\n\n  for (int i"
# Both buffers are indexed, but the next tiles are stored before the present ones are multiplied.
STORED_AT_ONCE = [
    (STORES, ""),
    ("  for (int first_k", STORES.replace("buffer", "0") + "  for (int first_k"),
    ("    for (int d", STORES.replace("buffer", "buffer ^ 1") + "    for (int d"),
]
NOT_PREFETCHED = {
    "from global memory takes 4 bytes": [
        ("*(const float4*)from", "{from[0], from[1], from[2], from[3]}")
    ],
    "from shared memory takes 4 bytes": [("{u.x,", "{a_tile[buffer][d][4 * y],")],
    "are stored to shared memory before": STORED_AT_ONCE,
    "race": [(", buffer ^= 1", "")],
    "6 iterations take 12 barriers": [
        (", buffer ^= 1", ""),
        (END_OF_STEP, END_OF_STEP.replace("}", "} __syncthreads();", 1)),
    ],
}
test_a_typical_mistake_in_prefetching_is_refused = refusing(f"{NAME}_prefetch", NOT_PREFETCHED)

PREFETCHED = {
    "fetched after the barrier": [
        ("__syncthreads();", ""),
        ("    a_next = fetch", "__syncthreads(); a_next = fetch"),
    ],
    "stored at the end of the step": [
        *STORED_AT_ONCE[:2],
        (END_OF_STEP, END_OF_STEP.replace("}", "}" + STORES.replace("buffer", "buffer ^ 1"), 1)),
    ],
    "the first tiles fetched straight into shared memory": [
        *STORED_AT_ONCE[:2],
        ("= a_next;", "= fetch(a, k, m, 0, top);"),
        ("= b_next;", "= fetch(b, k, n, 0, left);"),
        (" = fetch(a, k, m, 0, top), b_next = fetch(b, k, n, 0, left);", ", b_next;"),
        (END_OF_STEP, END_OF_STEP.replace("}", "}" + STORES.replace("buffer", "buffer ^ 1"), 1)),
    ],
}
test_prefetching_in_another_style_passes = accepting(f"{NAME}_prefetch", PREFETCHED)
