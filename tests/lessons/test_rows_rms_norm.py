"""Lesson 05: what its pictures show, and the answers to its exercise."""

import pytest

from llmspeed_lab.lessons.rows_rms_norm import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize(
    ("op", "kernels", "unfused", "fused"), [("SwiGLU", 2, 10, 6), ("Residual + RMSNorm", 9, 42, 8)]
)
def test_the_bytes_for_each_element(op, kernels, unfused, fused):
    before, after = pictures.kernels_of(op)
    assert len(before) == kernels
    assert sum(kernel.bytes_moved for kernel in before) == unfused
    assert after.bytes_moved == fused
    needed = [move for kernel in before for move in kernel.moves if not move.is_intermediate]
    assert sum(move.size for move in needed) == fused


WRONG = {
    "values are wrong": [("/ cols + EPS", "/ MAX_COLS + EPS")],
    "x1 values of size 1|of size 0.001": [
        ("rsqrtf(", "1 / (sqrtf("),
        ("cols + EPS)", "cols) + EPS)"),
    ],
    "out-of-bounds": [("if (col < cols) out", "out")],
    "5 loads for each result": [
        ("= gated[i] * scale", "= x[first + col] * silu(gate[first + col]) * scale")
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "in shared memory": [
        ("float gated[MAX_COLS / 32], squares", "__shared__ float gated[MAX_COLS]; float squares"),
        ("gated[i]", "gated[col]"),
    ]
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
