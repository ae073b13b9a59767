"""How long gemm/persistent and gemm/stream_k take with a tile, in clock cycles.

The constants are fitted to the times of 500 linear layers on Hopper, each with its 50 likeliest
tiles. They are for ranking tiles: an estimate itself can be a tenth off.
"""

import math

from llmspeed_lab.families.gemm.hopper_tiles import (
    BLOCK_K,
    Tile,
    count_stages,
    loaded_n,
    resident_clusters,
    room_on_an_sm,
)
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import Schedule
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

# A step of the main loop.
_OUTPUTS_PER_CYCLE = 37.1
_THROTTLING = 0.33  # how much longer it takes with every multiprocessor drawing power
_TOKEN_ROW = {1: 2.06, 2: 1.58, 4: 1.09}  # to load 128 bytes, by the blocks that share them
_WEIGHT_ROW = {1: 2.43, 2: 1.86, 4: 1.21}
_FEW_ROWS = 256  # with more, so many low tiles read each tile of b that multicast saves no time
_ROW_OF_ZEROS = 5.6  # more, where TMA reads past the edge
_OFF_A_LINE, _OFF_A_SECTOR = 1.0, 2.8  # more, for a row that starts off 128 or 32 bytes
_IN_STEP = 1.02  # times: blocks that multicast wait for each other
_CONTENTION = 0.29  # loads slow down with this power of the share of busy multiprocessors
_ALONE = 0.73  # times: multiprocessors load in pairs, so few lone blocks each have a path
_LATENCY, _PREFETCHED_LATENCY = 1860, 1390  # which the ring's other slots have to cover
_SMALL_BYTES = 6 * 2**20  # as in 17_persistent.cu

# A whole launch.
_BYTES_PER_CYCLE = 2000  # from an H100's memory
_L2_BYTES = 20e6  # that all multiprocessors can share
_CLUSTER_START, _STREAM_K_START = 360, 1700
_EARLY_START = 2450  # saved where the next launch's blocks fit beside this one's
_LAST_EPILOGUE, _EARLIER_EPILOGUE = 0.029, 0.071  # these and the next two: for each output
_ADDING_UP = 0.6  # in a cluster that splits k
_FIX_UP_PER_PART = 0.15
_OUT_OF_STEP = 0.11  # of the streamed steps' time


def persistent_cycles(tile: Tile, problem: GemmProblem, target: Target) -> float:
    clusters, room = tile.count_clusters(problem.m, problem.n), room_on_an_sm(tile, problem, target)
    resident = resident_clusters(tile.cluster_size, target.multiprocessors)
    waves, per_sm = ceil_div(clusters, resident * room), min(ceil_div(clusters, resident), room)
    busy = min(resident, clusters / waves) * tile.cluster_size / target.multiprocessors

    latency: float = _PREFETCHED_LATENCY if is_small(problem) else _LATENCY
    latency /= count_stages(tile, problem, target) - 1
    steps = waves * ceil_div(problem.k, BLOCK_K * tile.split_k)
    main_loop = steps * _step(tile, problem, busy, latency, per_sm)

    stalls = 0 if _overlaps(tile, problem) and room == 1 else waves - 1
    adding_up = _ADDING_UP * tile.block_m * tile.block_n * (tile.split_k > 1)
    return _launch(tile, problem, main_loop, stalls) + adding_up - _EARLY_START * (per_sm < room)


def stream_k_cycles(tile: Tile, schedule: Schedule, problem: GemmProblem, target: Target) -> float:
    workers, tiles, steps, whole_tiles, shares, team = schedule
    busy = workers * team * tile.cluster_size / target.multiprocessors
    latency = _LATENCY / (count_stages(tile, problem, target) - 1)
    share: float = ceil_div(schedule.streamed_steps, shares)
    fix_up = 0.0
    if streamed := tiles - whole_tiles:
        cuts_evenly = shares % streamed == 0
        parts = ceil_div(shares, streamed) + (not cuts_evenly)
        fix_up = parts * _FIX_UP_PER_PART * tile.block_m * tile.block_n
        # Blocks at different places of k share nothing in L2, unless it holds the operands whole.
        is_apart = not cuts_evenly and team < count_token_tiles(tile, problem)
        share *= 1 + _OUT_OF_STEP * (is_apart and _operand_bytes(problem) > _L2_BYTES)
    busiest = ceil_div(whole_tiles, workers) * steps + share
    main_loop = busiest * _step(tile, problem, busy, latency)
    stalls = ceil_div(tiles, workers) - 1
    return _launch(tile, problem, main_loop, stalls) + _STREAM_K_START + fix_up


def is_small(problem: GemmProblem) -> bool:
    """Whether gemm/persistent prefetches the operands whole, which gemm/stream_k cannot make up."""
    return _operand_bytes(problem) <= _SMALL_BYTES


def count_token_tiles(tile: Tile, problem: GemmProblem) -> int:
    """Of whole clusters."""
    return tile.count_clusters(problem.m, 1)


def _step(tile: Tile, problem: GemmProblem, busy: float, latency: float, per_sm: int = 1) -> float:
    """`busy` is the share of the multiprocessors that have work, and each has `per_sm` blocks."""
    multiplying = tile.block_m * tile.block_n / _OUTPUTS_PER_CYCLE * (1 + _THROTTLING * busy)
    if tile.multicast * tile.multicast_a > 1:
        multiplying *= _IN_STEP
    return _soft_max(7, per_sm * multiplying, per_sm * _loading(tile, problem, busy), latency)


def _loading(tile: Tile, problem: GemmProblem, busy: float) -> float:
    sides = (tile.block_m, tile.multicast_a), (loaded_n(tile, problem), tile.multicast)
    (tokens, sharing_tokens), (weights, sharing_weights) = sides[::-1] if tile.swap else sides
    is_shared_anyway = tile.block_m == 64 and not tile.swap and problem.m > _FEW_ROWS
    rows = tokens * _TOKEN_ROW[sharing_tokens]
    rows += weights * _WEIGHT_ROW[1 if is_shared_anyway else sharing_weights]
    rows += max(tokens - problem.m, 0) * _ROW_OF_ZEROS / sharing_tokens
    is_alone = busy <= 0.5 and tile.cluster_size == 1

    a_detour = _detour(problem.k if problem.a_k_major else problem.m)
    b_detour = _detour(problem.k if problem.b_k_major else problem.n)
    if not (problem.b_k_major or tile.swap) and tile.block_n % BLOCK_K:  # it is no whole panels
        b_detour = _OFF_A_SECTOR
    detours = tokens * a_detour / sharing_tokens + weights * b_detour / sharing_weights
    return rows * math.pow(busy, _CONTENTION) * (_ALONE if is_alone else 1) + detours


def _detour(pitch: int) -> float:
    return _OFF_A_SECTOR if pitch % 16 else _OFF_A_LINE if pitch % 64 else 0


def _overlaps(tile: Tile, problem: GemmProblem) -> bool:
    """Whether 17_persistent.cu has the registers to overlap its epilogue."""
    widest = {64: 96, 128: 256, 192: 160}[tile.block_m]
    return problem.out_dtype.itemsize == 2 and tile.block_n <= widest


def _launch(tile: Tile, problem: GemmProblem, main_loop: float, stalls: int) -> float:
    """The tensor cores stall for the epilogues of so many tiles, and of the last."""
    result_bytes = problem.m * problem.n * problem.out_dtype.itemsize
    memory = (_operand_bytes(problem) + result_bytes) / _BYTES_PER_CYCLE
    epilogues = (_LAST_EPILOGUE + stalls * _EARLIER_EPILOGUE) * tile.block_m * tile.block_n
    return _soft_max(4, main_loop, memory) + epilogues + _CLUSTER_START * (tile.cluster_size > 1)


def _operand_bytes(problem: GemmProblem) -> int:
    return (problem.m + problem.n) * problem.k * problem.dtype.itemsize


def _soft_max(power: int, *times: float) -> float:
    """Things that run at once take as long as the slowest, and longer if they are nearly even."""
    return float(sum(time**power for time in times) ** (1 / power))
