"""Lesson 76: what its pictures show, and the answers to its exercise."""

import itertools

import pytest

from llmspeed_lab.lessons.weights_mma import NAME, pictures
from tests.lessons.support import accepting, refusing


def test_the_bits_end_as_the_weights():
    weights = [pictures.halves_of(pictures.unpacking_steps(pair)[-1]) for pair in range(4)]
    codes = [(0xB, 0x3), (0x5, 0xA), (0xC, 0x0), (0x7, 0xE)]
    assert weights == [((high - 8) / 4, (low - 8) / 4) for high, low in codes]


@pytest.mark.parametrize(("in_order", "groups"), [(True, 4), (False, 1)])
def test_either_order_has_each_column_once(in_order, groups):
    held = [
        [c for mma in range(8) for c in pictures.columns_of(lane, mma, in_order=in_order)]
        for lane in range(4)
    ]
    assert sorted(itertools.chain(*held)) == list(range(128))
    assert {len({column // 32 for column in own}) for own in held} == {groups}


CENTRED = "__hmul2(__hsub2(raised, __float2half2_rn(1032)), scale)"
WRONG = {
    "the same in every column: 128 of 128": [("(1032)", "(1024)")],
    "the same in every column": [
        (CENTRED, "__hfma2(raised, scale, __hmul2(__float2half2_rn(-1032), scale))")
    ],
    "where x varies": [("8 * w + 2 * n", "8 * w + n")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

CONVERTED = "__floats2half2_rn(int(word >> 4 * n & 15) - 8, int(word >> (4 * n + 16) & 15) - 8)"
RIGHT = {"by conversion": [("__hsub2(raised, __float2half2_rn(1032))", CONVERTED)]}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
