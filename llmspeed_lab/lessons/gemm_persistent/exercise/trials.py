"""Lesson 17: a ring between a producer and its consumers, and then a pair of blocks sharing w."""

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt
from llmspeed_lab.lessons.gemm_wgmma.exercise.trials import CHUNK, SIDE, project, ragged_shape

LAUNCHER = "project"
HINT = [
    "`full` tells the consumers that a slot has arrived. What tells the producer that it may "
    "overwrite one? And which tile do both blocks of a cluster load?",
    "Turn t may fill its slot once phase `t / SLOTS - 1` of `empty` is complete, and one lane of "
    "each consumer warp arrives there. Then let the block of rank r multicast part r of w to both "
    "blocks. Now both producers write to each slot, so a warp has to arrive in both blocks, and "
    "`empty` has to expect twice as many arrivals.",
    "The producer begins with `ptx::mbarrier_wait(shared.empty[turn % SLOTS], turn / SLOTS - 1)`, "
    "and loads w by `ptx::tma_multicast(slot.w.at(row, 0), p.w, left + row, turn * SIDE, full, "
    "0b11)`, where `row = ptx::cluster_rank() * PART_ROWS`. A consumer ends with `if (lane < "
    "PAIR) ptx::mbarrier_arrive_in_block(lane, ...)`.",
]

SLOTS, PAIR = 3, 2  # as in the starter
VALUES_PER_SECTOR = SECTOR_BYTES // 2


def trials(attempt: Attempt) -> str:
    # A phase that is right on the ring's first two laps can still be wrong on the third.
    m, n, k = PAIR * SIDE, SIDE, (2 * SLOTS + 2) * SIDE
    for shape in [(1, 1, CHUNK), ragged_shape(attempt, PAIR * SIDE, steps=SLOTS + 2)]:
        project(attempt, *shape)
    traced = project(attempt, m, n, k)
    sectors, budget = traced.global_load_sectors, (m + n) * k // VALUES_PER_SECTOR
    attempt.require(
        sectors <= budget,
        f"the values are right, but the pair loads {sectors:,} sectors, and the budget is "
        f"{budget:,}: read each tile of w once, for both blocks",
    )
    attempt.require(
        len({event.block for event in traced.events if event.kind == "multiply"}) == PAIR,
        "the values are right, but they are not the work of a pair: give each of the two blocks "
        f"{SIDE} rows to multiply",
    )
    return f"Right on every shape, and a pair loads {sectors:,} sectors: each operand just once."
