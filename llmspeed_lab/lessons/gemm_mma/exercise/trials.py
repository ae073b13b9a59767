"""Lesson 15: lesson 14's product by hand, with a wait, the sums' layout and a swizzle to supply."""

from llmspeed_lab.exercises import Attempt
from llmspeed_lab.lessons.gemm_wmma.exercise.trials import DEPTH, FRAGMENT, project

LAUNCHER = "project"
HINT = (
    "Commit the copies, wait until no group is under way, and meet the other lanes at a barrier. "
    "Lane l has row l / 4 and columns 2 * (l % 4) and the next in at[0] and at[1], and the same "
    "eight rows lower in at[2] and at[3]. Chunk c of row r goes to position c ^ (r % 8)."
)

TILE_BYTES = FRAGMENT * DEPTH * 2


def trials(attempt: Attempt) -> str:
    shared = project(attempt).usage.most_shared_bytes
    attempt.require(
        shared <= 2 * TILE_BYTES,
        f"the values are right, but a block takes {shared:,} bytes of shared memory, and the two "
        f"tiles have {2 * TILE_BYTES:,}: move the chunks within their rows, and pad nothing",
    )
    return "Right on every shape, with each fragment loaded once, no bank conflicts and no padding."
