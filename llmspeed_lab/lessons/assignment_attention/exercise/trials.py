"""Assignment 81: causal flash attention in FP16, from right values to tensor cores."""

import torch

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Level, Run
from llmspeed_lab.families.attention import expected_attention

LAUNCHER = "attention"

D, ROW_SECTORS = 64, 64 * 2 // SECTOR_BYTES
LENGTH = 256  # of the one head on which the budgets are measured
TILE, VISIBLE_TILES = 64, 1 + 2 + 3 + 4
ROOM = 1.2  # for other shapes of tile


def attend(
    attempt: Attempt, heads: int, length: int, mean: int = 0, *, overlook_races: bool = False
) -> Run:
    """`mean` is that of the scores."""
    q, k, v = (attempt.normal(heads, length, D, dtype=torch.float16) for _ in range(3))
    if mean:
        q[..., 0], k[..., 0] = mean, D**0.5
    out = attempt.output(heads, length, D, dtype=torch.float16)
    trial = f"heads={heads}, length={length}" + (f", with scores around {mean}" if mean else "")
    run = attempt.run(trial, q, k, v, out, heads, length, overlook_races=overlook_races)
    attempt.expect(out, expected_attention(q[None], k[None], v[None], is_causal=True).at(0))
    return run


def right(attempt: Attempt) -> str:
    short, long = attempt.random.randrange(17, 32, 2), attempt.random.randrange(131, 144, 2)
    for case in [(1, 16), (1, 1), (3, short), (1, long), (1, 67, 200), (1, short, -200)]:
        attend(attempt, *case, overlook_races=True)
    return "Right for ragged lengths, and for huge scores."


def no_race(attempt: Attempt) -> str:
    attempt.require_no_race()
    return "No two threads race."


def global_traffic(attempt: Attempt) -> str:
    run = attend(attempt, 1, LENGTH)
    attempt.require_at_most(run, "global_store_bytes", LENGTH * D * 2)
    attempt.require_at_most(run, "global_store_sectors", 2 * LENGTH * ROW_SECTORS)
    rows = LENGTH + 2 * VISIBLE_TILES * TILE
    attempt.require_at_most(run, "global_load_sectors", ROOM * rows * ROW_SECTORS)
    loads = run.global_load_sectors / (3 * LENGTH * ROW_SECTORS)
    return f"No score is stored, and the inputs are loaded {loads:.1f} times on average."


def tensor_cores(attempt: Attempt) -> str:
    run = attend(attempt, 1, LENGTH)
    needed = 2 * D * LENGTH * (LENGTH + 1) // 2
    attempt.require(
        run.usage.mma_multiply_adds >= needed,
        f"the values are right, but the two matmuls need {needed:,} multiply-adds, and the tensor "
        f"cores did {run.usage.mma_multiply_adds:,}",
    )
    attempt.require_no_conflicts(run)
    # A row of 128 bytes is one wavefront. That leaves room for q, k, v and out, but for no scores.
    rows = 2 * LENGTH + 2 * VISIBLE_TILES * TILE
    attempt.require_at_most(run, "shared_store_wavefronts", ROOM * rows)
    return "Both matmuls are on tensor cores, with no bank conflicts and the scores in registers."


LEVELS = [
    Level(
        "right",
        right,
        [
            "Begin with one thread for each query. What does it have to remember while it walks "
            "through its keys, so that it needs no array of scores?",
            "The online softmax of lesson 22: the largest score so far, the sum of exp(score - "
            "that), and 64 accumulators. When the largest rises, correct the other two. Start it "
            "at `-INFINITY`, and do all the arithmetic in `float`.",
            "For each key up to the query: `new_top = fmaxf(top, score)`, `correction = expf(top - "
            "new_top)` and `p = expf(score - new_top)`. Then `sum = sum * correction + p`, and "
            "`total[d] = total[d] * correction + p * v[d]`. Store `total[d] / sum`.",
        ],
    ),
    Level(
        "no race",
        no_race,
        [
            "The report has two lines of your code. What makes the one finish before the other?",
            "A tile in shared memory needs a barrier after it is written, and another before it is "
            "written again. The lanes of a warp do not run in lockstep either.",
            "Each step is: fill the tiles, `__syncthreads()`, use them, `__syncthreads()`. Lanes "
            "that pass values through shared memory need a `__syncwarp()` between, or a shuffle.",
        ],
    ),
    Level(
        "global memory",
        global_traffic,
        [
            "How many queries share each load of a key? And which tiles of keys does the mask hide "
            "from a whole block?",
            "Give a block 64 queries, and pass the keys and values through shared memory, up to "
            "the tile with the block's last query. A thread that loads or stores a whole row alone "
            "wastes its sectors: copy q in, and the result out, through shared memory too.",
            "A tile is 64 x 64 contiguous halves, so copy it by `for (e = threadIdx.x; e < 64 * "
            "64; e += blockDim.x)`, with zeros past the end. The steps run from 0 to the block's "
            "own index, and only the last has keys to mask.",
        ],
    ),
    Level(
        "tensor cores",
        tensor_cores,
        [
            "Lesson 23's exercise is one step of this, for one warp. A warp takes 16 queries: "
            "which of a tile's 16 x 64 scores does each lane get?",
            "Keep q in four `FragmentA`, and the scores and the output in eight `Sums` each. A "
            "lane has two rows, which it shares with three neighbours. `as_fragment_a` makes the "
            "probabilities the next left operand. Swizzle the tiles as in lesson 15's exercise.",
            "For the scores, `multiply_add(s[2 * n], s[2 * n + 1], q[i], load_fragment_b<true>("
            "k_tile, 0, 16 * n, 16 * i))`. For the output, the same with `as_fragment_a(s[2 * i], "
            "s[2 * i + 1])` and `load_fragment_b<false>(v_tile, ...)`. `s[j].at[i]` is in row "
            "`lane / 4 + i / 2 * 8` and column `8 * j + lane % 4 * 2 + i % 2`.",
        ],
    ),
]
