"""Lesson 04: what its picture shows, and the answers to its exercise."""

import pytest

from llmspeed_lab.lessons.rows_softmax import NAME, pictures
from tests.lessons.support import accepting, refusing


@pytest.mark.parametrize(
    ("passes", "parts", "reads", "blocks"),
    [(3, 4, 3, 1), (2, 4, 2, 1), (1, 1, 1, 1), (1, 4, 1, 4), (1, 12, 2, 12)],
)
def test_the_passes_over_a_row(passes, parts, reads, blocks, imitate):
    imitate(90)
    found = pictures.passes_of(passes, parts)
    assert [each.is_read for each in found] == [True] * reads + [False]
    for each in found:
        assert len(each.spans) == blocks
        assert sum(map(len, each.spans.values())) == parts * pictures.BLOCK_COLS


WRONG = {
    "rows of 32 values: 3 of 3": [("sum * expf(top - row_top)", "sum")],
    r"rows of \d{3} values: 3 of 3": [("sum * expf(top - shift)", "sum")],
    "the first 70 are -inf": [("shift_for(new_top)", "new_top")],
    "around -300": [("top = -INFINITY", "top = 0")],
    "each was read 2 times": [("expf(value - shift)", "expf(x[col] - shift)")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {"a finite start": [("top = -INFINITY", "top = -1e30f"), ("shift_for(new_top)", "new_top")]}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
