"""Lesson 43: what its pictures show, and the answers to its exercise."""

import pytest

from llmspeed_lab.lessons.attention_paged import NAME, pictures
from llmspeed_lab.lessons.attention_paged.pictures import PAGE_SIZE, SEQUENCE_LENGTHS, TABLE
from llmspeed_lab.lessons.attention_paged.requests import LENGTHS, filled_share, requests_that_fit
from tests.lessons.support import accepting, refusing


def test_the_requests_that_fit_are_those_that_the_lesson_describes():
    assert sum(LENGTHS["chat"]) // 20 == 1367
    assert [requests_that_fit("chat", size) for size in (8192, 256, 16)] == [56, 306, 333]
    assert filled_share("chat", 8192) == pytest.approx(1 / 6, abs=0.005)
    assert filled_share("chat", 16) > 0.99


@pytest.mark.parametrize("window", [None, 40, 16, 1])
@pytest.mark.parametrize("sequence", range(len(TABLE)))
def test_only_the_visible_tokens_and_their_entries_are_loaded(sequence, window):
    tokens = range(SEQUENCE_LENGTHS[sequence])[-window if window else 0 :]
    entries, slots = pictures.loads_of(sequence, window)
    assert entries == sorted({token // PAGE_SIZE for token in tokens})
    assert slots == sorted(
        TABLE[sequence][token // PAGE_SIZE] * PAGE_SIZE + token % PAGE_SIZE for token in tokens
    )


LOOK_UP = "first < length ? own_pages[first / page_size] : 0"
KEY = "token < length ? query * pool[row * D + lane] : 0"

WRONG = {
    "pages of 16: .* wrong": [("table + sequence * (capacity / page_size)", "table")],
    "pages of 64: .* wrong": [("token % page_size", "token % RUN")],
    "ragged lengths .* no slot past": [(KEY, "query * pool[row * D + lane]")],
    "ragged lengths .* from the table 32 times": [(LOOK_UP, "own_pages[first / page_size]")],
    "from the table 272 times": [("page * page_size", "own_pages[token / page_size] * page_size")],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "one lane looks up, and shares": [
        (
            LOOK_UP,
            "__shfl_sync(~0u, lane == 0 && first < length ? own_pages[first / page_size] : 0, 0)",
        ),
        ("token % page_size", "(token & (page_size - 1))"),
    ],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
