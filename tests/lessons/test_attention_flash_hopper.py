"""Lesson 24: what its pictures show, and the answers to its exercise."""

import itertools

import pytest
import torch

from llmspeed_lab.bench.results import recorded
from llmspeed_lab.bench.speeds import RecordedSpeeds
from llmspeed_lab.core.views import SIZES
from llmspeed_lab.families.attention import SDPA_CUDNN, SMALL_ATTENTION
from llmspeed_lab.lessons.attention_flash_hopper import NAME, pictures, traces
from llmspeed_lab.lessons.drawing.timeline import covering
from tests.lessons.support import refusing

SWITCHES = list(itertools.product((False, True), repeat=2))
each_setting = pytest.mark.parametrize(("overlap", "take_turns"), SWITCHES)


@each_setting
def test_the_groups_taken_for_scores_and_values_are_those_products(overlap, take_turns):
    """At D = 64 the two can be told apart: the scores take 4 wgmmas, and the values 8."""
    events = traces.events_of_tile(64, overlap, take_turns)
    groups = [event.turn for event in events if (event.kind, event.warp) == ("multiply", 0)]
    assert groups == sorted(4 * traces.SCORES_GROUPS + 8 * traces.VALUES_GROUPS)


@each_setting
def test_a_softmax_stands_between_its_products_and_beside_the_last_if_asked(overlap, take_turns):
    for consumer in traces.steps_in_time(64, overlap, take_turns):
        steps = [traces.Step(*map(covering, step)) for step in consumer]
        for step in steps:
            assert all(first[1] <= then[0] for first, then in itertools.pairwise(step))
        beside = [step.maxima[0] < last.values[1] for last, step in itertools.pairwise(steps)]
        assert beside == [overlap] * (traces.STEPS - 1)


@pytest.mark.parametrize("take_turns", [False, True])
def test_the_consumers_products_mingle_unless_they_take_turns(take_turns):
    consumers = traces.steps_in_time(64, False, take_turns)
    turns = [
        covering(steps[step].scores + steps[step - 1].values)
        for step in range(1, traces.STEPS)
        for steps in consumers
    ]
    assert all(first[1] <= then[0] for first, then in itertools.pairwise(turns)) == take_turns


def test_each_switch_and_a_wider_head_close_gaps():
    neither, turns, overlap, both = (
        pictures.busy_share(traces.steps_in_time(64, *switches)) for switches in SWITCHES
    )
    wider = pictures.busy_share(traces.steps_in_time(128, True, True))
    assert neither < min(turns, overlap) <= max(turns, overlap) < both < wider < 1


def test_the_timeline_has_the_work_that_the_first_picture_counts():
    first_steps = [steps[0] for steps in traces.steps_in_time(128, True, True)]
    products = sum(end - start for s in first_steps for start, end in s.scores + s.values)
    exponentials = sum(end - start for s in first_steps for start, end in s.exponentials)
    assert (products, exponentials) == pictures.cycles_of_step(128) == (2048, 1024)


@pytest.mark.parametrize("kind", pictures.KINDS_OF_SCORES)
def test_the_shifts_move_to_the_maxima_just_when_a_score_passes_the_slack(kind):
    scores = pictures.scores_of_kind(kind)
    shift = torch.full((traces.WARP_ROWS,), -torch.inf)
    for top, shifts, moved in zip(scores.amax(-1), *traces.lazy_shifts(scores), strict=True):
        assert moved == (top > shift + pictures.SLACK).any()
        shift = torch.maximum(shift, top) if moved else shift
        assert torch.equal(shifts, shift)


@pytest.mark.parametrize(("heads", "tiles"), [(8, 8), (16, 32), (64, 16), (13, 64)])
def test_the_order_deals_every_tile_once_and_nearly_evenly(heads, tiles):
    dealt = traces.dealt_by_scheduler(heads, tiles)
    assert sorted(itertools.chain(*dealt)) == list(itertools.product(range(heads), range(tiles)))
    steps = pictures.steps_by_worker(dealt)
    assert sum(steps) == heads * tiles * (tiles + 1) // 2
    assert max(steps) <= max(tiles, 1.1 * sum(steps) / traces.WORKERS)
    assert max(steps) <= max(pictures.steps_by_worker(traces.dealt_plainly(heads, tiles)))


def test_the_chart_of_winners_has_every_stage_and_backend_at_every_length():
    times = pictures.times_by_length(RecordedSpeeds(recorded(), "of this test"), 64, False)
    longest = SMALL_ATTENTION[-1].length
    for name in ("attention/flash_mma", "attention/flash_hopper", SDPA_CUDNN):
        assert list(times[name]) == [*SIZES, longest]
    assert list(times["attention/naive"]) == list(SIZES)


FIRST_PASS = "if (consumer == CONSUMERS - 1) pass_turn(consumer);"
LAST_WAIT = "if (consumer == 0) wait_for_turn(consumer);"
WAIT, PASS = "    wait_for_turn(consumer);\n", "    pass_turn(consumer);\n"
COMMIT, FINISH = "    ptx::wgmma_commit();\n", "    ptx::wgmma_wait<0>(outputs);\n"
NO_ENDS = [(FIRST_PASS, ""), (LAST_WAIT, "")]

WRONG = {
    "deadlock": [(FIRST_PASS, "")],
    "unmatched arrival": [(LAST_WAIT, "")],
    "consumer 1 is held up until the matmuls of consumer 0": [(PASS, ""), (FINISH, FINISH + PASS)],
    "nothing keeps consumer 1 from issuing step 0": [(PASS, ""), (WAIT, WAIT + PASS)],
    "nothing keeps consumer . from": [*NO_ENDS, (PASS, ""), (WAIT, "__syncthreads();")],
    "held up .* do not wait as you pass it": [("named_barrier_arrive", "named_barrier_sync")],
    "cannot be told apart": [(COMMIT, COMMIT + COMMIT)],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)
