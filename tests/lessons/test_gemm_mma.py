"""Lesson 15: what its pictures show, and the answers to its exercise."""

import itertools

import pytest

import llmspeed_lab as lab
from llmspeed_lab.lessons.drawing import banks
from llmspeed_lab.lessons.gemm_mma import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize("swizzle", [0, 1])
def test_a_swizzled_square_predicts_the_traced_conflicts(swizzle):
    run = pictures.swizzled_run(swizzle)
    tuning = dict(block_m=128, block_n=128, block_k=64, warps_m=2, warps_n=2, stages=2)
    traced = lab.trace(lab.stage("gemm/mma"), run.a, run.b, swizzle=swizzle, **tuning)
    squares = 4 * 5 * 8 * 4  # the same, and the kernel loads one slice beyond the last
    for warp, chunk in itertools.product(range(4), range(banks.CHUNKS_PER_ROW)):
        square = banks.square_of_a(run, warp, chunk)
        assert square.rows == list(range(warp // 2 * 64, warp // 2 * 64 + 8))
        assert squares * (square.wavefronts - 1) == traced.bank_conflicts


def test_lanes_hold_what_ptx_specifies():
    def layout(rows, cols):
        return {(r, c): r % 8 * 4 + c % 8 // 2 for r in range(rows) for c in range(cols)}

    b = {(k, n): lane for (n, k), lane in layout(8, 16).items()}
    assert pictures.lane_holders() == [layout(16, 16), b, layout(16, 8)]


def test_accumulators_are_in_the_order_of_the_lessons_table():
    for lane in range(32):
        order = [(lane // 4 + i // 2 * 8, lane % 4 * 2 + i % 2) for i in range(4)]
        assert pictures.accumulator_order(lane) == order


def test_lanes_point_ldmatrix_down_the_left_half_and_then_the_right():
    assert pictures.chunks_pointed_at() == [(lane % 16, lane // 16 * 8) for lane in range(32)]


WRONG = {
    "has not been waited for": [("wait_for_copies<0>();", "")],
    "a missing barrier": [("__syncthreads();", "")],
    "values are wrong": [("i / 2 * 8", "i % 2 * 8"), ("* 2 + i % 2", "* 2 + i / 2")],
    "224 bank conflicts": [("(c ^ r % 8)", "c")],
    "32 bank conflicts": [("r % 8", "r % 4")],
    "takes 4,608 bytes of shared memory": [
        ("data[16 * DEPTH]", "data[16 * (DEPTH + CHUNK)]"),
        ("r * DEPTH + (c ^ r % 8) * CHUNK", "r * (DEPTH + CHUNK) + c * CHUNK"),
    ],
    "read more than once": [
        ("Sums sums[2] = {};", "Sums sums[2] = {}; load_fragment_a<true>(a_tile, 0, 0, 0);")
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "another swizzle": [("(c ^ r % 8)", "(c + r) % 8")],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
