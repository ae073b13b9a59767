"""Lesson 41: what its pictures show, and the answers to its exercise."""

import pytest

import llmspeed_lab as lab
from llmspeed_lab.lessons.kv_cache_fp8 import NAME
from llmspeed_lab.lessons.kv_cache_fp8.pictures import INT8, SHIFTED, SYMMETRIC, errors, example_row
from tests.lessons.support import refusing


def output_errors(pattern, size):
    return {name: in_output for name, (_, in_output) in errors(pattern, size).items()}


def test_ordinary_rows_cost_what_the_lesson_predicts():
    found = output_errors("one outlier", 1)
    assert [found[SHIFTED], found[SYMMETRIC]] == pytest.approx([0.037, 0.037], rel=0.1)
    assert 3.5 < found[SYMMETRIC] / found[INT8] < 5


def test_one_outlier_harms_neither_kind():
    found = output_errors("one outlier", 32)
    assert max(found[SHIFTED], found[SYMMETRIC]) < 0.045


def test_a_common_offset_harms_the_symmetric_cache():
    found = output_errors("a common offset", 32)
    assert found[SHIFTED] < 0.04
    assert found[SYMMETRIC] > 0.3


def test_an_outlier_of_16_takes_five_times_the_scale_and_puts_the_middle_at_7():
    offset, outlier = example_row("a common offset", 16), example_row("one outlier", 16)
    before, after = (lab.quantize_kv_fp8(row).factors.flatten()[0] for row in (offset, outlier))
    assert outlier.max() == 16
    assert round(float(after / before)) == 5
    assert round(float(outlier.min() + outlier.max()) / 2) == 7


def test_an_offset_row_collapses_onto_five_values_without_a_shift():
    row = example_row("a common offset", 16)
    stored = lab.dequantize_kv_fp8(lab.quantize_kv_fp8(row, symmetric=True), row.dtype)
    assert len(stored.unique()) == 5


LOAD = "const Vector<float, 4> mine = to_float(vector_at<4>(x + token * D + 4 * lane));"
ONE_BY_ONE = """Vector<float, 4> mine;
for (int i = 0; i < 4; ++i) mine.at[i] = to_float(x[token * D + 4 * lane + i]);"""

WRONG = {
    "sizes from .* first is scale": [("top = max_over_lanes<32>(top);", "")],
    "are wrong. The first is scale": [("fabsf(mine.at[i])", "mine.at[i]")],
    "first is dequantised": [("[2 * i] / scale", "[2 * i] * scale")],
    "holds another token": [("position + token", "token")],
    "of zeros: .* never be 0": [("fmaxf(top / E4M3_MAX, FLT_MIN)", "top / E4M3_MAX")],
    "keep the values in registers": [
        ("fabsf(mine.at[i])", "fabsf(to_float(x[token * D + 32 * i + lane]))")
    ],
    "loads 4 times": [(LOAD, ONE_BY_ONE)],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
