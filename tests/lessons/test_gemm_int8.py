"""Lesson 30: what its pictures show, and the answers to its exercise."""

import itertools

import pytest

from llmspeed_lab.lessons.gemm_int8 import NAME, pictures
from llmspeed_lab.lessons.gemm_int8.pictures import (
    OUTLIER_CHANNEL,
    OUTLIER_OUTPUT,
    OUTLIER_TOKEN,
    PER_ROW,
    PER_TENSOR,
    SMOOTHED,
    bytes_by_lane,
    layer_error,
)
from tests.lessons.support import refusing

QUIET_ERROR = 2**0.5 * 3.4 / 127 / 12**0.5  # as lesson 30 derives it


@pytest.mark.parametrize("pattern", [OUTLIER_TOKEN, OUTLIER_OUTPUT])
def test_a_scale_per_row_cures_an_outlier_row(pattern):
    for factor in (1, 100):
        assert layer_error(pattern, factor, PER_ROW) == pytest.approx(QUIET_ERROR, rel=0.05)
    assert layer_error(pattern, 100, PER_TENSOR) > 0.5


def test_only_smoothing_cures_an_outlier_channel():
    assert layer_error(OUTLIER_CHANNEL, 100, PER_ROW) > 4 * QUIET_ERROR
    assert layer_error(OUTLIER_CHANNEL, 100, SMOOTHED) < 1.2 * QUIET_ERROR


def test_an_outlier_token_leaves_the_others_two_bits():
    x, _ = pictures.layer(OUTLIER_TOKEN, 30)
    sizes = pictures.quantize(x, PER_TENSOR)[0].abs()
    assert (sizes.median(), sizes.max()) == (1, 127)
    assert (sizes == 0).float().mean() > 0.25


def test_ldmatrix_gives_a_lane_four_neighbours_or_two_pairs():
    for lane, (plain, turned) in enumerate(zip(*map(bytes_by_lane, (False, True)), strict=True)):
        group, place = divmod(lane, 4)
        assert plain == [(group, 4 * place + byte) for byte in range(4)]
        rows, cols = (2 * place, 2 * place + 1), (2 * group, 2 * group + 1)
        assert turned == list(itertools.product(rows, cols))


ROWS_SCALE = "const float own = x_scales[min(top + lane / 4, m - 1)];"

WRONG = {
    "56 of 64 values are wrong": [("w_scales[col]", "w_scales[left + lane / 4]")],
    "64 of 64 values are wrong": [("of_w.at[word]", "of_w.at[0]")],
    "68 loads, and the budget is 20": [
        ("start += 64", "start += 16"),
        ("load_words<4>", "load_words<1>"),
        ("lane % 4 * 16", "lane % 4 * 4"),
        ("word < 4", "word < 1"),
    ],
    "out-of-bounds 16-byte read": [("if (row >= rows) return {};", "")],
    "scale each accumulator in the epilogue": [
        (
            "if (row < m && col < n) out",
            "if (row < m && col < n) out[row * n + col] = sums[i];\nif (row < m && col < n) out",
        )
    ],
    "narrower than 16 bytes": [
        ("int sums[2] = {};", "int sums[2] = {}, first = x[0]; " + ROWS_SCALE),
        ("* x_scales[row]", "* own"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
