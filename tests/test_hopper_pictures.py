"""The Hopper pictures agree with PTX's layouts, and the replay with what can be timed by hand."""

import itertools
import re

import pytest

import llmspeed_lab as lab
from llmspeed_lab.emulator.events import Event
from llmspeed_lab.lessons.drawing.replay import TENSOR_CORES, Model, replay
from llmspeed_lab.lessons.gemm_persistent import pictures as gemm_persistent
from llmspeed_lab.lessons.gemm_wgmma import pictures as gemm_wgmma
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.widgets import tuning_panel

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


def steps_of(timeline):
    """When each step is copied, and when it is multiplied on the first tensor core."""
    copies, products = {}, {}
    for timed in timeline:
        kind, _, warp, barrier, turn, _ = timed.event
        if kind == "load":
            copies.setdefault((barrier, turn), []).extend(timed.work)
        if kind == "multiply" and warp % TENSOR_CORES == 0:
            products.setdefault(turn, []).extend(timed.work)
    return [[(min(t), max(t)) for t in group.values()] for group in (copies, products)]


@pytest.mark.parametrize("stages", [2, 4])
@pytest.mark.parametrize("kernel", ["wgmma", "persistent"])
def test_a_slot_is_filled_before_it_is_read_and_read_before_it_is_refilled(kernel, stages):
    copies, products = steps_of(getattr(gemm_persistent, f"timeline_of_{kernel}")(stages))
    assert len(copies) == gemm_persistent.STEPS * (2 if kernel == "persistent" else 1)
    assert all(copy[1] <= use[0] for copy, use in zip(copies, products, strict=True))
    assert all(use[1] <= copy[0] for use, copy in zip(products, copies[stages:], strict=False))


def test_the_pipelines_have_the_gaps_that_the_lesson_points_at():
    def gaps(timeline):
        first_tile = steps_of(timeline)[1][: gemm_persistent.STEPS]
        return sum(after[0] > before[1] for before, after in itertools.pairwise(first_tile))

    assert gaps(gemm_persistent.timeline_of_wgmma(4)) == gemm_persistent.STEPS - 1
    assert gaps(gemm_persistent.timeline_of_persistent(4)) == 0
    assert gaps(gemm_persistent.timeline_of_persistent(2)) > 0


def test_the_next_tile_is_fetched_and_begun_while_the_last_one_leaves():
    timeline, steps = gemm_persistent.timeline_of_persistent(4), gemm_persistent.STEPS
    copies, products = steps_of(timeline)
    stores = [timed for timed in timeline if timed.event.kind == "store"]
    first_tile = [timed for timed in stores if timed.event.turn < gemm_persistent.BOXES]
    assert {timed.event.amount for timed in stores} == {gemm_persistent.BOX_BYTES}
    assert len(stores) == 2 * len(first_tile)
    assert copies[steps][1] < products[steps - 1][1]
    assert products[steps][0] < max(timed.work[1] for timed in first_tile)


@pytest.mark.parametrize(("row", "col"), [(0, 0), (3, 16), (8, 64)])
def test_a_box_lands_swizzled_and_filled_with_zeros(row, col):
    landed, told = gemm_wgmma.landed_box(row, col)
    for line, chunk in itertools.product(range(16), range(8)):
        source = row + line, col // 8 + chunk
        inside = source[0] < gemm_wgmma.MATRIX_ROWS and source[1] < gemm_wgmma.MATRIX_CHUNKS
        assert landed[line, chunk ^ line % 8] == (source if inside else None)
    assert told == 16 * 128


@pytest.mark.parametrize(("row", "k"), [(0, 0), (0, 16), (64, 48)])
def test_a_descriptor_leads_each_warp_to_its_rows(row, k):
    descriptor, reads = gemm_wgmma.operand_reads(row, k)
    assert descriptor % 2**14 * 16 == 128 * row + 2 * k
    chunks = itertools.product(range(64), (k // 8, k // 8 + 1))
    assert reads == {(row + line, chunk ^ line % 8): line // 16 for line, chunk in chunks}


def test_a_phase_takes_one_slot_of_bytes():
    states = gemm_wgmma.barrier_states(1)
    assert [state.missing_bytes // 1024 for state in states] == [0, *[32, 16, 8, 0, 0] * 2]
    assert [state.phase for state in states] == [0] * 4 + [1] * 5 + [2] * 2
    assert states[-1].cause.startswith("8 warps")


@pytest.mark.parametrize(
    ("mistake", "report"),
    [
        ("always wait for phase 0", "deadlock.*in phase 2"),
        ("announce too many bytes", "deadlock.*lacks 65536 bytes"),
        ("do not wait for the tiles", "TMA load .* has not been waited for"),
        ("refill the slot too soon", "shared-memory race"),
    ],
)
def test_each_mistake_is_reported(mistake, report):
    assert re.search(report, gemm_wgmma.report_of(mistake))


@pytest.mark.parametrize("band", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("pairs", [gemm_persistent.PAIRS, gemm_persistent.LAUNCHED_PAIRS])
def test_the_waves_cover_every_tile_once(band, pairs):
    side = gemm_persistent.SIDE
    waves = [gemm_persistent.tiles_of_wave(band, wave, pairs) for wave in range(16)]
    assert sorted(itertools.chain(*waves)) == list(itertools.product(range(side), repeat=2))
    assert waves[0][: band + 1] == [*((row, 0) for row in range(band)), (0, 1)]


def test_variants_are_named_by_their_one_change_or_else_in_full():
    def labels(*tunings):
        variants = [Contender.of(lab.stage("gemm/persistent"), tuning) for tuning in tunings]
        return tuning_panel._labels_beside_first(variants)

    on = dict(block_m=128, block_n=256, stages=4)
    assert labels(on, on | dict(stages=2), on | dict(band=1)) == [
        "everything on",
        "stages=2",
        "band=1",
    ]
    assert labels(on, on | dict(block_n=128, stages=3)) == [
        "block 128×256, stages=4",
        "block 128×128, stages=3",
    ]
