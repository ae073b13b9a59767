"""The replay of a run's events agrees with what can be timed by hand."""

import pytest

from llmspeed_lab.emulator.events import Event
from llmspeed_lab.lessons.drawing.replay import TENSOR_CORES, Model, replay

# Only the engines take time: a cycle for each byte or multiply-add, and 100 for a load to return.
MODEL = Model(
    multiply_adds_per_cycle=1,
    multiply_latency=0,
    copied_bytes_per_cycle=1,
    copy_latency=100,
    packed_bytes_per_cycle=float("inf"),
    issue_cycles=0,
    wait_cycles=0,
)


def event(kind, warp, barrier=-1, turn=0, amount=0):
    return Event(kind, 0, warp, barrier, turn, amount)


def times_of(events):
    return {timed.event: timed for timed in replay(events, MODEL)}


def test_a_wait_ends_with_the_last_load_of_its_phase():
    wait = event("wait", 0, barrier=7)
    loads = [event("load", 1, 7, turn, amount) for turn, amount in [(0, 10), (0, 20), (1, 500)]]
    assert times_of([*loads, wait])[wait].held == (0, 130)


@pytest.mark.parametrize("kind", ["multiply", "store"])
@pytest.mark.parametrize(("turn", "end"), [(-1, 0), (0, 10), (1, 30)])
def test_a_group_wait_leaves_later_groups_running(kind, turn, end):
    wait = event(f"{kind} wait", 0, turn=turn)
    work = [event(kind, 0, turn=0, amount=10), event(kind, 0, turn=1, amount=20)]
    assert times_of([*work, wait])[wait].held == (0, end)


def test_a_tensor_core_serves_whoever_asks_first_and_not_whoever_was_logged_first():
    late, early, elsewhere = (event("multiply", warp, amount=200) for warp in (0, TENSOR_CORES, 1))
    times = times_of([event("load", 0, 7), event("wait", 0, 7), late, early, elsewhere])
    assert [times[each].work for each in (early, late, elsewhere)] == [
        (0, 200),
        (200, 400),
        (0, 200),
    ]


def test_events_that_wait_for_each_other_are_refused():
    with pytest.raises(ValueError, match="wait for each other"):
        replay([event("wait", 0, 7), event("arrive", 0, 7)], MODEL)


def held_by(model, *work):
    events = [Event(kind, 0, warp, -1, 0, amount) for kind, warp, amount in work]
    return sorted((timed.event.warp, timed.held) for timed in replay(events, model))


def test_warps_share_an_exponential_unit_only_with_those_at_their_tensor_core():
    work = [("exponentials", warp, 40) for warp in (0, 1, TENSOR_CORES)]
    held = held_by(Model(exponentials_per_cycle=4), *work, ("arithmetic", 0, 7))
    assert held == [(0, (0, 10)), (0, (10, 17)), (1, (0, 10)), (TENSOR_CORES, (0, 20))]


def test_a_warp_is_held_once_the_queue_of_its_tensor_core_is_full():
    held = held_by(Model(multiply_adds_per_cycle=1, multiply_queue=25), *[("multiply", 0, 10)] * 4)
    assert [end for _, (_, end) in held] == [0, 0, 5, 15]
