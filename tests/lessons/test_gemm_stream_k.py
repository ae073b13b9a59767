"""Lesson 18: what its pictures show, and the answers to its exercise."""

from collections import Counter

import pytest

from llmspeed_lab.families.gemm import Schedule
from llmspeed_lab.lessons.gemm_stream_k import NAME, pictures
from tests.lessons.support import refusing


def test_one_more_row_of_tiles_starts_a_second_wave():
    assert pictures.used_share(1024, 4096) == 128 / 132
    assert pictures.used_share(1032, 4096) == pytest.approx(129 / 264)


@pytest.mark.parametrize(("tiles", "whole"), [(2, 0), (5, 0), (11, 4), (5, 5)])
def test_every_step_is_taken_once_and_only_a_first_segment_is_handed_on(tiles, whole):
    schedule = Schedule(4, tiles, 8, whole, 4, 1)
    shares = [list(pictures.segments_of(schedule, worker)) for worker in range(4)]
    taken = Counter((tile, s) for own in shares for tile, *steps in own for s in range(*steps))
    assert taken == {(tile, step): 1 for tile in range(tiles) for step in range(8)}
    for own in shares:
        assert all(each.end_step == 8 for each in [s for s in own if s.tile >= whole][1:])


WRONG = {
    "one block takes": [("rows * steps * block / BLOCKS", "rows * block / BLOCKS * steps")],
    "race": [("      __syncwarp();\n", "")],
    "values are wrong": [
        ("> row * steps; --other", "> row * steps && other == block - 1; --other")
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
