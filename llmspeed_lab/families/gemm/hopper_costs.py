"""How long gemm/persistent and gemm/stream_k take with a tile, in clock cycles.

The constants are fitted to the times of over 2,000 linear layers on an H100, each with its
likeliest tiles. They are for ranking tiles: an estimate itself can be a tenth off.
"""

import math

from llmspeed_lab.families.gemm.hopper_tiles import (
    BLOCK_K,
    Tile,
    count_stages,
    count_stream_k_stages,
    loaded_n,
    resident_clusters,
    room_on_an_sm,
)
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.families.gemm.stream_k import Schedule
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

# A step of the main loop.
_OUTPUTS_PER_CYCLE = 43.8
_EXTRA_COLUMNS = 6.9  # a wgmma takes as long as if it were this much wider
_THROTTLING = 0.31  # how much longer it takes with every multiprocessor drawing power
_ROW = {1: 2.32, 2: 1.85, 3: 1.4, 4: 1.21}  # to load 128 bytes, by the blocks that share them
_ROW_OF_ZEROS = 5.3  # more, where TMA reads past the edge
_ON_A_LINE, _OFF_A_LINE, _OFF_A_SECTOR = 2.3, 3.2, 4.7  # for TMA to ask for a row, by its start
_CONTENTION = 0.5  # loads slow down with this power of the share of busy multiprocessors
_ALONE = 0.76  # times: multiprocessors load in pairs, so few lone blocks each have a path
_LATENCY, _MULTICAST_LATENCY = 1020, 2080  # which the ring's other slots have to cover
_SHORTEST_STEP = 180
_UNHIDDEN_LOADING = 0.083  # the share of the loads' time that is lost even under long matmuls
_IN_STEP = 1.033  # times: blocks that multicast wait for each other
_DRIFTING = 1.052  # times: the blocks of cut tiles that do not multicast share less in L2

# The memory.
_BYTES_PER_CYCLE = 1840
_L2_BYTES = 20e6  # that all multiprocessors can share
_SECOND_READER = 0.4  # of an operand, again, if many clusters read it: L2 has two halves
_LATER_WAVE = 1.3  # of an operand that is not all in L2, again
_IDLE_SLOWDOWN = 0.31  # by the share of the multiprocessors that load nothing
_CROWDED = 0.09  # more, where some of them have two blocks
_WORKSPACE_TRAFFIC = 0.093  # more, where tiles are cut

# A whole launch.
_CLUSTER_START, _THIN_CLUSTER_START, _STREAM_K_START = 970, 500, 1080
_EARLY_START = 560  # saved where the next launch's blocks fit beside this one's
_LAST_EPILOGUE, _STALLING_EPILOGUE, _OVERLAPPED_EPILOGUE = 0.132, 0.131, 0.051  # for each output
_FROM_REGISTERS = 0.18  # more, where they are stored one by one
_ADDING_UP, _FIX_UP_PER_PART = 0.06, 0.18  # likewise: in a cluster, and through the workspace
_HANDING_ON = 180
_OUT_OF_STEP = 0.1  # of the streamed steps' time


def persistent_cycles(tile: Tile, problem: GemmProblem, target: Target) -> float:
    clusters, room = tile.count_clusters(problem.m, problem.n), room_on_an_sm(tile, problem, target)
    resident = resident_clusters(tile.cluster_size, target.multiprocessors)
    waves, per_sm = ceil_div(clusters, resident * room), min(ceil_div(clusters, resident), room)
    busy = min(resident, clusters / waves) * tile.cluster_size / target.multiprocessors

    step = _step(tile, problem, busy, count_stages(tile, problem, target), per_sm)
    main_loop = waves * ceil_div(problem.k, BLOCK_K * tile.split_k) * step
    memory = _memory(tile, problem, busy, waves) * (1 + _CROWDED * (per_sm > 1))
    overlaps = _overlaps(tile, problem) and room == 1
    per_output = (waves - 1) * (_OVERLAPPED_EPILOGUE if overlaps else _STALLING_EPILOGUE)
    start = _CLUSTER_START * (tile.cluster_size > 1)
    if room > 1:
        per_output += _FROM_REGISTERS / tile.split_k + _ADDING_UP * (tile.split_k > 1)
        start = _THIN_CLUSTER_START * (tile.split_k > 1) - _EARLY_START * (per_sm < room)
    return start + _run(tile, main_loop, memory, per_output)


def stream_k_cycles(tile: Tile, schedule: Schedule, problem: GemmProblem, target: Target) -> float:
    workers, tiles, steps, whole_tiles, shares, team = schedule
    busy = workers * team * tile.cluster_size / target.multiprocessors
    waves = ceil_div(tiles, workers)
    share: float = ceil_div(schedule.streamed_steps, shares)
    per_output = (waves - 1) * _STALLING_EPILOGUE
    if streamed := tiles - whole_tiles:
        cuts_evenly = shares % streamed == 0
        per_output += (ceil_div(shares, streamed) + (not cuts_evenly)) * _FIX_UP_PER_PART
        # Blocks at different places of k share nothing in L2, unless it holds the operands whole.
        is_apart = not cuts_evenly and team < count_token_tiles(tile, problem)
        share *= 1 + _OUT_OF_STEP * (is_apart and _operand_bytes(problem) > _L2_BYTES)

    step = _step(tile, problem, busy, count_stream_k_stages(tile, problem))
    step *= _DRIFTING if streamed and tile.cluster_size == 1 else 1
    main_loop = (ceil_div(whole_tiles, workers) * steps + share) * step
    memory = _memory(tile, problem, busy, waves) * (1 + _WORKSPACE_TRAFFIC * bool(streamed))
    if tile.swap and problem.out_dtype.itemsize > 2:
        per_output += waves * _FROM_REGISTERS
    start = _STREAM_K_START + _CLUSTER_START * (tile.cluster_size > 1)
    return start + _run(tile, main_loop, memory, per_output) + _HANDING_ON * bool(streamed)


def count_token_tiles(tile: Tile, problem: GemmProblem) -> int:
    """Of whole clusters."""
    return tile.count_clusters(problem.m, 1)


def _step(tile: Tile, problem: GemmProblem, busy: float, stages: int, per_sm: int = 1) -> float:
    """`busy` is the share of the multiprocessors that have work, and each has `per_sm` blocks."""
    outputs = tile.block_m * (tile.block_n + _EXTRA_COLUMNS)
    multiplying = per_sm * outputs / _OUTPUTS_PER_CYCLE * (1 + _THROTTLING * busy)
    loading = per_sm * _loading(tile, problem, busy)
    multicasts = tile.multicast * tile.multicast_a > 1
    latency = (_MULTICAST_LATENCY if multicasts else _LATENCY) / (stages - 1)
    step = _soft_max(12, multiplying, loading, latency, _SHORTEST_STEP)
    return step * (_IN_STEP if multicasts else 1) + _UNHIDDEN_LOADING * loading / per_sm


def _loading(tile: Tile, problem: GemmProblem, busy: float) -> float:
    sides = (tile.block_m, tile.multicast_a), (loaded_n(tile, problem), tile.multicast)
    (tokens, sharing_tokens), (weights, sharing_weights) = sides[::-1] if tile.swap else sides
    rows = tokens * _ROW[sharing_tokens] + weights * _ROW[sharing_weights]
    zeros = max(tokens - problem.m, 0) / sharing_tokens
    is_alone = busy <= 0.5 and tile.cluster_size == 1
    contention = math.pow(busy, _CONTENTION) * (_ALONE if is_alone else 1)
    loading = (rows + zeros * _ROW_OF_ZEROS) * contention

    a_row = _asking(problem.k if problem.a_k_major else problem.m)
    b_row = _asking(problem.k if problem.b_k_major else problem.n)
    if tile.block_n % BLOCK_K:  # it is no whole panels
        a_row = _OFF_A_SECTOR if tile.swap and not problem.a_k_major else a_row
        b_row = _OFF_A_SECTOR if not (tile.swap or problem.b_k_major) else b_row
    if a_row == b_row == _ON_A_LINE:
        return loading
    return max(loading, tokens * a_row / sharing_tokens + weights * b_row / sharing_weights)


def _memory(tile: Tile, problem: GemmProblem, busy: float, waves: int) -> float:
    token_tiles, weight_tiles = count_token_tiles(tile, problem), tile.count_clusters(1, problem.n)
    rows = problem.m + problem.n
    rows_again = problem.n * (1 - 1 / token_tiles) + problem.m * (1 - 1 / weight_tiles)
    read = rows + _SECOND_READER * rows_again
    if waves > 1 and _operand_bytes(problem) > _L2_BYTES:
        bands = ceil_div(token_tiles, 8)
        read += _LATER_WAVE * ((bands - 1) * problem.n + max(waves / bands - 1, 0) * problem.m)
    slowdown = 1 + _IDLE_SLOWDOWN * (1 - busy)
    return read * problem.k * problem.dtype.itemsize / _BYTES_PER_CYCLE * slowdown


def _asking(pitch: int) -> float:
    return _OFF_A_SECTOR if pitch % 16 else _OFF_A_LINE if pitch % 64 else _ON_A_LINE


def _overlaps(tile: Tile, problem: GemmProblem) -> bool:
    """Whether 17_persistent.cu has the registers to overlap its epilogue."""
    widest = {64: 96, 128: 256, 192: 160}[tile.block_m]
    return problem.out_dtype.itemsize == 2 and tile.block_n <= widest


def _run(tile: Tile, main_loop: float, memory: float, per_output: float) -> float:
    """For each of a tile's outputs the tensor cores stall so long, before the last epilogue."""
    stalls = (per_output + _LAST_EPILOGUE) * tile.block_m * tile.block_n
    return _soft_max(4, main_loop, memory) + stalls


def _operand_bytes(problem: GemmProblem) -> int:
    return (problem.m + problem.n) * problem.k * problem.dtype.itemsize


def _soft_max(power: int, *times: float) -> float:
    """Things that run at once take as long as the slowest, and longer if they are nearly even."""
    return float(sum(time**power for time in times) ** (1 / power))
