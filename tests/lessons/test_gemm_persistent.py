"""Lesson 17: what its pictures show, and the answers to its exercise."""

import itertools

import pytest

import llmspeed_lab as lab
from llmspeed_lab.lessons.drawing.replay import TENSOR_CORES
from llmspeed_lab.lessons.gemm_persistent import NAME, pictures
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.widgets import tuning_panel
from tests.lessons.support import accepting, refusing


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
    copies, products = steps_of(getattr(pictures, f"timeline_of_{kernel}")(stages))
    assert len(copies) == pictures.STEPS * (2 if kernel == "persistent" else 1)
    assert all(copy[1] <= use[0] for copy, use in zip(copies, products, strict=True))
    assert all(use[1] <= copy[0] for use, copy in zip(products, copies[stages:], strict=False))


def test_the_pipelines_have_the_gaps_that_the_lesson_points_at():
    def gaps(timeline):
        first_tile = steps_of(timeline)[1][: pictures.STEPS]
        return sum(after[0] > before[1] for before, after in itertools.pairwise(first_tile))

    assert gaps(pictures.timeline_of_wgmma(4)) == pictures.STEPS - 1
    assert gaps(pictures.timeline_of_persistent(4)) == 0
    assert gaps(pictures.timeline_of_persistent(2)) > 0


def test_the_next_tile_is_fetched_and_begun_while_the_last_one_leaves():
    timeline, steps = pictures.timeline_of_persistent(4), pictures.STEPS
    copies, products = steps_of(timeline)
    stores = [timed for timed in timeline if timed.event.kind == "store"]
    first_tile = [timed for timed in stores if timed.event.turn < pictures.BOXES]
    assert {timed.event.amount for timed in stores} == {pictures.BOX_BYTES}
    assert len(stores) == 2 * len(first_tile)
    assert copies[steps][1] < products[steps - 1][1]
    assert products[steps][0] < max(timed.work[1] for timed in first_tile)


@pytest.mark.parametrize("band", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("pairs", [pictures.PAIRS, pictures.LAUNCHED_PAIRS])
def test_the_waves_cover_every_tile_once(band, pairs):
    side = pictures.SIDE
    waves = [pictures.tiles_of_wave(band, wave, pairs) for wave in range(16)]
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


RELEASE = "if (lane < PAIR) ptx::mbarrier_arrive_in_block(lane, shared.empty[turn % SLOTS]);"
OWN_RELEASE = [
    (RELEASE, "if (lane == 0) ptx::mbarrier_arrive(shared.empty[turn % SLOTS]);"),
    ("PAIR * CONSUMER_WARPS", "CONSUMER_WARPS"),
]
NO_MULTICAST = [
    ("const int row = ptx::cluster_rank() * PART_ROWS;", "for (int row : {0, PART_ROWS})"),
    ("tma_multicast", "tma_load"),
    (", 0b11", ""),
]

WRONG = {
    "deadlock.*in phase 0, has 0 of 8 arrivals": [("turn / SLOTS - 1", "turn / SLOTS")],
    "deadlock.*has 4 of 8 arrivals": OWN_RELEASE[:1],
    "TMA load at .* has not been waited for": OWN_RELEASE,
    "race: thread .* reads": [
        (RELEASE, ""),
        ("ptx::wgmma_wait<0>", RELEASE + "ptx::wgmma_wait<0>"),
    ],
    "8,192 sectors, and the budget is 6,144": OWN_RELEASE + NO_MULTICAST,
    # One block, with two consumer warpgroups, reads each operand once with no multicast.
    "not the work of a pair": [
        *NO_MULTICAST,
        OWN_RELEASE[0],
        ("SIDE> a, w;", "SIDE> a[PAIR], w;"),
        ("ptx::tma_load(&slot.a,", "for (int i : {0, 1}) ptx::tma_load(&slot.a[i],"),
        ("p.a, top,", "p.a, top + i * SIDE,"),
        ("slot.a.descriptor", "slot.a[warp / 4].descriptor"),
        ("blockIdx.x / PAIR", "blockIdx.x"),
        ("WARPGROUP_SIZE", "2 * WARPGROUP_SIZE"),
        ("clusters, PAIR,", "clusters, 1,"),
    ],
}
test_a_typical_mistake_is_refused = refusing(NAME, WRONG)

RIGHT = {
    "one block fetches all of w": [
        (
            "const int row = ptx::cluster_rank() * PART_ROWS;",
            "for (int row = 0; row < SIDE && ptx::cluster_rank() == 0; row += PART_ROWS)",
        )
    ],
}
test_a_right_answer_in_another_style_passes = accepting(NAME, RIGHT)
