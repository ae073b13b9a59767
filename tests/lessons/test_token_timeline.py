"""The timeline that lessons 70 to 73 share."""

import pytest

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.lessons.drawing.token_timeline import layer_of, own_parts
from llmspeed_lab.measure.timeline import Span


def test_a_kernels_own_part_starts_where_all_before_it_have_ended():
    kernels = [Span("a", -3, 2), Span("b", 1, 9), Span("c", 4, 8), Span("d", 11, 12)]
    assert [part[1:] for part in own_parts(kernels)] == [(0, 2), (2, 9), (8, 8), (11, 12)]


@pytest.mark.parametrize(
    ("rung", "in_a_layer", "in_all"),
    [("eager", 9, 149), ("graph", 9, 149), ("fused", 5, 84), ("overlapped", 5, 84)],
)
def test_the_record_has_the_kernels_that_the_lessons_count(rung, in_a_layer, in_all):
    timeline = recorded().timelines[f"token/{rung}"]
    assert (len(layer_of(timeline, 8)), len(timeline.kernels)) == (in_a_layer, in_all)
