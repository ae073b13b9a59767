"""Lesson 24: three consumers take turns at the tensor cores, by named barriers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch

from llmspeed_lab.exercises import Attempt, Event, ceil_div
from llmspeed_lab.families.attention import expected_attention

LAUNCHER = "attend"
HINT = [
    "At a named barrier, `sync` waits and `arrive` does not. How could one consumer hand a turn "
    "to the next without waiting itself?",
    "Give consumer c barrier 1 + c. It syncs there before it issues, and arrives at the next "
    "consumer's straight after its commit. Before the loop, the last consumer has to give the "
    "first its turn. That makes one pass too many, which the first can take up after the loop.",
    "Wait with `ptx::named_barrier_sync(1 + consumer, 2 * WARPGROUP_SIZE)`, and pass with "
    "`ptx::named_barrier_arrive(1 + (consumer + 1) % CONSUMERS, 2 * WARPGROUP_SIZE)`: two "
    "warpgroups meet at each barrier. The last consumer passes once before the loop, and consumer "
    "0 waits once after it.",
]

SIDE, CONSUMERS, MOST_STEPS = 64, 3, 4  # as in the starter
WARPGROUP_WARPS = 4

_Deed = tuple[str, int, int]  # an event's kind, warp and turn


def trials(attempt: Attempt) -> str:
    more_queries, fewer_keys = (attempt.random.randrange(1, SIDE, 2) for _ in range(2))
    ragged = CONSUMERS * SIDE + more_queries, 2 * SIDE - fewer_keys
    for queries, keys in [(CONSUMERS * SIDE, MOST_STEPS * SIDE), (1, 1), ragged]:
        q = attempt.normal(queries, SIDE, dtype=torch.float16)
        k, v = attempt.normal(2, keys, SIDE, dtype=torch.float16)
        out = attempt.output(queries, SIDE)
        traced = attempt.run(f"queries={queries}, keys={keys}", q, k, v, out, queries, keys)
        expected = expected_attention(q[None, None], k[None, None], v[None, None])
        attempt.expect(out, expected.at(0, 0))

        for block in range(ceil_div(queries, CONSUMERS * SIDE)):
            own = [event for event in traced.events if event.block == block]
            _check_turns(attempt, own, steps=ceil_div(keys, SIDE))
            _check_barriers_are_left_empty(attempt, own)
    return "Right on every shape. The consumers issue in turn, and none waits for more than that."


def _check_turns(attempt: Attempt, events: Sequence[Event], steps: int) -> None:
    """A warp's group number `step` is what it issues in that round of the starter's loop."""
    issued = {(event.warp, event.turn) for event in events if event.kind == "multiply"}
    warps = range(CONSUMERS * WARPGROUP_WARPS)
    attempt.require(
        issued == {(warp, step) for warp in warps for step in range(steps + 1)},
        "the values are right, but the turns cannot be told apart: as in the starter, each of "
        f"{CONSUMERS} consumers has to commit one group of matmuls in every round of its loop",
    )
    for event, past in _with_certain_past(events):
        if event.kind in ("multiply", "multiply wait"):
            _check_past(attempt, event.warp // WARPGROUP_WARPS, event.turn, past)


def _check_past(attempt: Attempt, consumer: int, step: int, past: set[_Deed]) -> None:
    """The others' latest products must be sure to have been issued, but not to have finished."""
    turn = step * CONSUMERS + consumer
    for earlier_turn in range(max(turn - CONSUMERS + 1, 0), turn):
        its_step, other = divmod(earlier_turn, CONSUMERS)
        warps = range(other * WARPGROUP_WARPS, (other + 1) * WARPGROUP_WARPS)
        attempt.require(
            all(("multiply", warp, its_step) in past for warp in warps),
            f"the values are right, but nothing keeps consumer {consumer} from issuing step {step} "
            f"before consumer {other} has issued step {its_step}",
        )
        attempt.require(
            not any(("multiply wait", warp, its_step) in past for warp in warps),
            f"the values are right, but in step {step} consumer {consumer} is held up until the "
            f"matmuls of consumer {other} have finished: pass the turn as soon as they are "
            "issued, and do not wait as you pass it",
        )


def _with_certain_past(events: Sequence[Event]) -> Iterator[tuple[Event, set[_Deed]]]:
    """Each event, and what the barriers put before it in any run, not only in this one."""
    known_to_warp: dict[int, set[_Deed]] = defaultdict(set)
    known_at_phase: dict[tuple[int, int], set[_Deed]] = defaultdict(set)
    for event in events:
        past = known_to_warp[event.warp]
        yield event, past
        if event.kind == "arrive":
            known_at_phase[event.barrier, event.turn] |= past
        elif event.kind == "wait":
            past |= known_at_phase[event.barrier, event.turn]
        else:
            past.add((event.kind, event.warp, event.turn))


def _check_barriers_are_left_empty(attempt: Attempt, events: Sequence[Event]) -> None:
    arrived, passed = (
        {(event.barrier, event.turn) for event in events if event.kind == kind}
        for kind in ("arrive", "wait")
    )
    attempt.require(
        arrived <= passed,
        "the turns are right, but the block ends with an unmatched arrival: a consumer passes a "
        "turn that none takes",
    )
