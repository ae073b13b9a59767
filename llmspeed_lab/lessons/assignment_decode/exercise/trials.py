"""Assignment 82: RoPE, the cache's append and grouped-query attention, in two launches."""

from collections import Counter

import torch

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Expected, Level, Run, summation_error

LAUNCHER = "decode_step"

D, GROUP, SCRATCH_PER_HEAD = 128, 4, 64 * 130
KEYS = 1024  # of the one KV head on which the budgets are measured
CACHE_SECTORS = 2 * KEYS * D * 2 // SECTOR_BYTES
MOST_LAUNCHES, MOST_KEYS_PER_BLOCK, VECTOR_BYTES = 2, 256, 16
HALF = torch.float16


def rotated(heads: torch.Tensor, angles: torch.Tensor) -> Expected:
    (x, y), (cos, sin) = heads.double().chunk(2, -1), angles.double().chunk(2)
    exact = torch.cat([x * cos - y * sin, y * cos + x * sin], -1)
    return Expected(exact, summation_error(2) * (x.abs() + y.abs()).repeat(1, 2))


def attended(q: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Expected:
    """An answer may round q, the new key and the probabilities to FP16, or leave them."""
    q, keys, values = q.view(-1, GROUP, D) / D**0.5, keys.double(), values.double()
    p = (q @ keys.mT).softmax(-1)
    exact = p @ values
    # An absolute error in a score is a relative error in its probability.
    errors = p * torch.finfo(HALF).eps * (1 + (q.square() @ keys.square().mT).sqrt())
    spread = (errors.square() @ values.square()).sqrt() + errors.sum(-1, keepdim=True) * exact.abs()
    return Expected(exact.flatten(0, 1), 2 * spread.flatten(0, 1))


def step(
    attempt: Attempt, kv_heads: int, position: int, gain: int = 1, *, overlook_races: bool = False
) -> tuple[Run, list[torch.Tensor]]:
    """`gain` multiplies the queries. Returns the run, and the caches."""
    heads, capacity = kv_heads * GROUP, position + attempt.random.randrange(2, 9)
    q, k, v = (attempt.normal(rows, D, dtype=HALF) for rows in (heads, kv_heads, kv_heads))
    q *= gain
    turns = 3 * attempt.normal(D // 2)
    angles = torch.cat([turns.cos(), turns.sin()])
    caches = [attempt.output(kv_heads, capacity, D, dtype=HALF) for _ in range(2)]
    earlier = attempt.normal(2, kv_heads, position, D, dtype=HALF)
    for cache, tokens in zip(caches, earlier, strict=True):
        cache[:, :position] = tokens
    scratch, out = attempt.output(heads, SCRATCH_PER_HEAD), attempt.output(heads, D, dtype=HALF)

    trial = f"kv_heads={kv_heads}, capacity={capacity}, position={position}"
    trial += ", with huge scores" * (gain > 1)
    args = q, k, v, angles, *caches, scratch, out, kv_heads, capacity, position
    run = attempt.run(trial, *args, overlook_races=overlook_races)

    keys, values = (cache[:, : position + 1] for cache in caches)
    attempt.expect(keys[:, -1], rotated(k, angles), "the new key")
    attempt.expect(values[:, -1], Expected.exactly(v.double()), "the new value")
    for cache, tokens in zip(caches, earlier, strict=True):
        kept = torch.equal(cache[:, :position], tokens) and cache[:, position + 1 :].isnan().all()
        attempt.require(bool(kept), "a cache has changed in another row than `position`")
    attempt.expect(out, attended(rotated(q, angles).exact, keys, values))
    return run, caches


def right(attempt: Attempt) -> str:
    short, long = attempt.random.randrange(18, 60, 2), attempt.random.randrange(258, 290, 2)
    for case in [(1, 15), (1, 0), (3, short), (2, long), (1, 256), (1, long, 100)]:
        step(attempt, *case, overlook_races=True)
    return "Right from the first token on, and for huge scores."


def no_race(attempt: Attempt) -> str:
    attempt.require_no_race()
    return "No two threads race."


def fused(attempt: Attempt) -> str:
    run, _ = step(attempt, 1, KEYS - 1)
    attempt.require(
        run.usage.launches <= MOST_LAUNCHES,
        f"the values are right, but they take {run.usage.launches} launches, and the budget is "
        f"{MOST_LAUNCHES}",
    )
    attempt.require_at_most(run, "global_load_sectors", 1.5 * CACHE_SECTORS)
    attempt.require_at_most(run, "global_store_sectors", CACHE_SECTORS / 4)
    return f"It loads {run.global_load_sectors / CACHE_SECTORS:.2f} times the cache's bytes."


def split(attempt: Attempt) -> str:
    run, caches = step(attempt, 1, KEYS - 1)
    for cache in caches:
        loads, by_block = run.loads_of(cache), Counter[int]()
        for load in loads:
            by_block[load.block] += len(load.elements)
        rows = max(by_block.values(), default=0) // D
        attempt.require(
            rows <= MOST_KEYS_PER_BLOCK,
            f"the values are right, but one block loads {rows:,} rows of a cache, and the budget "
            f"is {MOST_KEYS_PER_BLOCK}",
        )
        width = min((load.width for load in loads), default=VECTOR_BYTES)
        attempt.require(
            width >= VECTOR_BYTES,
            f"the values are right, but a lane loads {width} bytes of a cache at a time, and "
            f"should load {VECTOR_BYTES}:{run.blame('global_load_requests')}",
        )
    return f"{len(by_block)} blocks share a head's cache, and load {VECTOR_BYTES} bytes a lane."


LEVELS = [
    Level(
        "right",
        right,
        [
            "Begin with a launch for each job: rotate and append, and then attend. The end of a "
            "kernel orders its stores before the next kernel's loads.",
            "Keep the rotated queries in `scratch`. For attention, give each query head a warp, "
            "and each lane four of the 128 dimensions. Walk through the keys from 0 to `position`, "
            "that one included, with the online softmax of lesson 22's exercise.",
            "Dimension d below 64 becomes `x[d] * cos[d] - x[d + 64] * sin[d]`, and dimension d + "
            "64 becomes `x[d + 64] * cos[d] + x[d] * sin[d]`. Key j of query head h starts at "
            "`k_cache + (h / 4 * capacity + j) * 128`. A score is `sum_over_lanes<32>(dot) / "
            "sqrtf(128)`.",
        ],
    ),
    Level(
        "no race",
        no_race,
        [
            "Who writes the new token into the cache, and who reads it? Blocks run in any order.",
            "Within one kernel, only the block that writes the new key may read it, after a "
            "barrier. Nor can a block read other blocks' results: that takes a second kernel.",
            "Let the block whose range of keys holds `position` write that row of both caches, and "
            "call `__syncthreads()` before the loop over the keys.",
        ],
    ),
    Level(
        "fused",
        fused,
        [
            "Four query heads share a KV head. How often do you load each of its keys?",
            "Give a block a KV head and all four of its queries. Load a key once, and use it four "
            "times, with four maxima, four sums and four sets of accumulators. The same block can "
            "rotate its queries and append the new token before it starts.",
            "A lane keeps `float q[4][4], total[4][4], top[4], sum[4]`. It loads its dimensions of "
            "a key and of a value into locals, and then loops over the four heads. Neighbouring "
            "lanes take neighbouring addresses.",
        ],
    ),
    Level(
        "split-KV",
        split,
        [
            "With 8 KV heads, 8 blocks run on a GPU that has over 100 SMs. Lesson 42 makes more "
            "blocks out of the same work: how, and what must each leave behind?",
            "Let `blockIdx.x` choose a range of keys. For each query, a split stores its maximum, "
            "its sum and its 128 accumulators: the 130 floats of `scratch`. A second kernel merges "
            "them. With 16 bytes a lane, 16 lanes take a key, and a warp two keys at once.",
            "Take `max(128, ceil_div(position + 1, 64))` keys for each split. Load with "
            "`vector_at<8>`, and finish a score with `sum_over_lanes<16>`, which every lane has to "
            "call. To merge, weigh each part's sum and accumulators by exp(its maximum - the "
            "largest). A part with no key has a maximum of -inf: see `shift_for`.",
        ],
    ),
]
