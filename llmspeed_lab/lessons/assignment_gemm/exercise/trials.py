"""Assignment 80: an FP32 matmul, from right values to 8 x 8 thread tiles."""

import torch

from llmspeed_lab.exercises import SECTOR_BYTES, Attempt, Expected, Level, Run, summation_error

LAUNCHER = "matmul"

M, N, K = 256, 256, 64  # where the budgets are measured
LANES, VECTOR_BYTES = 32, 16
LEAST_BLOCK_TILE = 64
WAVEFRONTS_PER_WARP_FMA = 0.3  # 8 x 8 thread tiles need 0.25, and 8 x 4 would need 0.375


def multiply(
    attempt: Attempt, m: int, n: int, k: int, *, overlook_races: bool = False
) -> tuple[Run, list[torch.Tensor]]:
    """Returns the run, and its operands."""
    a, b, c = attempt.normal(m, k), attempt.normal(k, n), attempt.output(m, n)
    run = attempt.run(f"m={m}, n={n}, k={k}", a, b, c, m, n, k, overlook_races=overlook_races)
    slack = summation_error(k) * (a.double().abs() @ b.double().abs())
    attempt.expect(c, Expected(a.double() @ b.double(), slack), "c")
    return run, [a, b]


def right(attempt: Attempt) -> str:
    def ragged(least: int) -> int:
        """A multiple of 4, and of no larger tile."""
        return attempt.random.randrange(least + 4, least + 32, 8)

    shapes = [(32, 32, 32), (1, 4, 4), (ragged(0) + 1, ragged(0), ragged(128))]
    shapes += [(ragged(256) + 1, ragged(0), ragged(0)), (ragged(0) + 1, ragged(256), ragged(0))]
    for shape in shapes:
        multiply(attempt, *shape, overlook_races=True)
    return "Right on five shapes, ragged ones too."


def no_race(attempt: Attempt) -> str:
    attempt.require_no_race()
    return "No two threads race."


def global_traffic(attempt: Attempt) -> str:
    run, _ = multiply(attempt, M, N, K)
    tiled_bytes = 4 * M * N * K * 2 / LEAST_BLOCK_TILE
    attempt.require_at_most(run, "global_load_sectors", tiled_bytes / SECTOR_BYTES)
    attempt.require_at_most(run, "global_store_sectors", 2 * 4 * M * N / SECTOR_BYTES)
    flops_per_byte = 2 * M * N * K / (run.global_load_sectors * SECTOR_BYTES)
    return f"{flops_per_byte:.0f} FLOPs for each byte loaded."


def shared_traffic(attempt: Attempt) -> str:
    run, operands = multiply(attempt, M, N, K)
    warp_fmas = M * N * K / LANES
    attempt.require_no_conflicts(run)
    attempt.require_at_most(run, "shared_load_wavefronts", WAVEFRONTS_PER_WARP_FMA * warp_fmas)
    width = min((load.width for x in operands for load in run.loads_of(x)), default=VECTOR_BYTES)
    attempt.require(
        width >= VECTOR_BYTES,
        f"the values are right, but a global load fetches {width} bytes for each lane, and "
        f"should fetch {VECTOR_BYTES}:{run.blame('global_load_requests')}",
    )
    wavefronts = run.shared_load_wavefronts / warp_fmas
    return f"{wavefronts:.2f} wavefronts for each multiply-add of a warp, and no bank conflicts."


LEVELS = [
    Level(
        "right",
        right,
        [
            "Begin with the simplest kernel that can be right: one thread for each element of c.",
            "Use a two-dimensional grid, rounded up in both directions, and let a thread outside c "
            "return. Once you tile, write zeros into the part of a tile that lies outside the "
            "matrix, and let no thread return before a barrier.",
            "`col = blockIdx.x * blockDim.x + threadIdx.x`, and `row` the same in y. Add up "
            "`a[row * k + i] * b[i * n + col]`, and store it at `c[row * n + col]`.",
        ],
    ),
    Level(
        "no race",
        no_race,
        [
            "The report has two lines of your code. What makes the one finish before the other?",
            "A tile in shared memory needs a barrier after it is written, and another before it is "
            "written again. Blocks have no barrier between them: give each element of c to one.",
            "The main loop is: fill the tiles, `__syncthreads()`, multiply, `__syncthreads()`. "
            "Keep the accumulators in local variables, and store them once, after that loop.",
        ],
    ),
    Level(
        "global memory",
        global_traffic,
        [
            "A block with a T x T tile of c loads 2 T values for each k, and does T² multiply-adds "
            "with them. Which T does the budget ask for? Can a block have that many threads?",
            "A 64 x 64 block tile has 4,096 outputs, so give each of 256 threads 16 of them. "
            "Loading is a separate job: share out each slice so that neighbouring threads fetch "
            "neighbouring addresses, at least 32 bytes of a row at a time.",
            "With `__shared__ float a_tile[64][16], b_tile[16][64]`, fill each by `for (e = "
            "threadIdx.x; e < 1024; e += 256)`. Thread t owns the rows `t / 16 + 16 * i` and the "
            "columns `t % 16 + 16 * j`, for i and j below 4, which also coalesces its stores.",
        ],
    ),
    Level(
        "shared memory",
        shared_traffic,
        [
            "For each k, a thread with a T x T tile reads 2 T values from shared memory, if it "
            "keeps them in registers. Which T does the budget ask for? Lesson 13 draws the banks.",
            "Take a 128 x 128 block tile, slices of 8 and 256 threads, so that each fetches one "
            "`float4` of a and one of b. Store a's transposed. Make a thread's 8 columns two runs "
            "of 4, half a tile apart, so that neighbouring lanes read neighbouring 16 bytes.",
            "Declare `a_tile[8][128 + 4]` and `b_tile[8][128]`. Thread t fetches a at row `t / 2` "
            "and k `t % 2 * 4`, and b at k `t / 32` and column `t % 32 * 4`. Its rows start at "
            "`t / 16 * 4` and 64 further on, and its columns at `t % 16 * 4` and 64 further on.",
        ],
    ),
]
