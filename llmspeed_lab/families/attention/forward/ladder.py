"""The attention stages, and the rule by which each picks its tiles."""

import math
from typing import NamedTuple

from llmspeed_lab.core.stage import ON_CUDA_CORES, ON_HOPPER, ON_TENSOR_CORES, Tuning
from llmspeed_lab.families.attention.forward.call import AttentionStage
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div


class _HopperTile(NamedTuple):
    block_q: int
    block_kv: int
    stages: int
    cost: float  # its time per query and key on an H100, against the first tile's


# By head dimension. Narrow heads leave registers for more consumers, which hide more of a softmax.
_HOPPER_TILES = {
    64: [
        _HopperTile(128, 128, 4, 1),
        _HopperTile(192, 128, 4, 0.87),
        _HopperTile(256, 64, 4, 0.88),
        _HopperTile(64, 128, 4, 1.5),
    ],
    96: [_HopperTile(128, 128, 2, 1), _HopperTile(64, 128, 2, 1.5)],
    128: [_HopperTile(128, 128, 2, 1), _HopperTile(64, 128, 2, 1.5)],
    192: [_HopperTile(128, 96, 2, 1)],
    256: [_HopperTile(128, 64, 2, 1)],
}

# A soft cap takes registers of its own.
_CAPPED_HOPPER_TILES = _HOPPER_TILES | {
    64: [_HopperTile(128, 128, 4, 1), _HopperTile(64, 128, 4, 1.5)],
    192: [_HopperTile(128, 80, 2, 1)],
    256: [_HopperTile(128, 48, 2, 1)],
}


def _fp32_scores(problem: AttentionProblem, defines: Defines) -> int:
    return problem.batch * problem.heads * problem.q_len * problem.kv_len * 4


def _stored_tiles(problem: AttentionProblem, defines: Defines) -> int:
    """An array of StoredTile in 21_tiled.cu: per row, the weights and two FP32 numbers."""
    rows, cols = int(defines["BLOCK_Q"]), int(defines["BLOCK_KV"])
    tiles = ceil_div(problem.q_len, rows) * ceil_div(problem.kv_len, cols)
    return problem.batch * problem.heads * tiles * rows * (cols * problem.dtype.itemsize + 8)


def _tune_cuda_cores(problem: AttentionProblem, target: Target) -> Tuning:
    """Tiles are FP32, so they shrink as the head grows, to fit in any GPU's shared memory."""
    if problem.head_dim <= 64:
        return dict(block_q=64, block_kv=64)
    if problem.head_dim <= 128:
        return dict(block_q=32, block_kv=64)
    return dict(block_q=16, block_kv=32)


def _tune_flash_mma(problem: AttentionProblem, target: Target) -> Tuning:
    """128 queries halve the reads of shared memory, if they leave two blocks per multiprocessor."""
    blocks = problem.batch * problem.heads * ceil_div(problem.q_len, 128)
    widest = 128 if target.arch == 90 and not problem.variant else 64
    if target.arch < 80:  # copies pass through registers, and shared memory ends at 64 KB
        block_q, block_kv = 64, 64 if problem.head_dim <= 128 else 16
    elif problem.head_dim > widest:  # more would spill registers
        block_q, block_kv = 64, 64
    elif target.emulated or blocks >= 1.8 * target.multiprocessors:
        block_q, block_kv = 128, 64
    else:
        block_q, block_kv = 64, 128
    return dict(block_q=block_q, block_kv=block_kv, warps=4)


def _time_with_short_runs(problem: AttentionProblem, target: Target, tile: _HopperTile) -> float:
    """Tall tiles waste more of a window or a packed sequence. Only the mean length is known."""
    sequences = problem.sequences or 1
    queries, keys = problem.q_len / sequences, problem.kv_len / sequences
    tiles = problem.batch * problem.heads * sequences * max(queries / tile.block_q + 0.5, 1)
    if problem.causal:
        keys = min(keys - (queries - tile.block_q) / 2, problem.most_keys_for(tile.block_q))
    steps = max(math.ceil(keys / tile.block_kv), 1)
    return max(tiles / target.multiprocessors, 1) * steps * tile.block_q * tile.block_kv * tile.cost


def _tune_flash_hopper(problem: AttentionProblem, target: Target) -> Tuning:
    """The tile with which the busiest multiprocessor is done soonest."""

    def time(tile: _HopperTile) -> float:
        if problem.window or problem.sequences:
            return _time_with_short_runs(problem, target, tile)
        tiles = problem.batch * problem.heads * ceil_div(problem.q_len, tile.block_q)
        if not problem.causal:
            return ceil_div(tiles, target.multiprocessors) * tile.block_q * tile.cost
        # Tiles of many lengths even out, but the taller they are, the more of them is masked.
        shorter, longer = sorted((tile.block_q, tile.block_kv))
        straddling = tile.block_kv if longer % shorter else 0  # a further masked step
        keys = (problem.kv_len + tile.block_q) / 2 + straddling
        return max(tiles / target.multiprocessors, 2) * tile.block_q * tile.cost * keys

    tiles = _CAPPED_HOPPER_TILES if problem.capped else _HOPPER_TILES
    choices = tiles[min(dim for dim in tiles if dim >= problem.head_dim)]
    block_q, block_kv, stages, _ = choices[0] if target.emulated else min(choices, key=time)
    switches = dict(overlap=1, take_turns=1, lazy_rescale=1, persistent=1)
    return dict(block_q=block_q, block_kv=block_kv, stages=stages) | switches


_CUDA_CORE_TUNABLES = {"block_q": (16, 32, 64), "block_kv": (16, 32, 64, 128)}

NAIVE = AttentionStage(
    "attention/naive", 20, "the whole score matrix", ON_CUDA_CORES, workspace_rule=_fp32_scores
)
TILED = AttentionStage(
    "attention/tiled",
    21,
    "tiles, and a narrower score matrix",
    ON_CUDA_CORES,
    tunables=_CUDA_CORE_TUNABLES,
    tuning_rule=_tune_cuda_cores,
    head_dims=(64, 128, 256),
    workspace_rule=_stored_tiles,
)
FLASH = AttentionStage(
    "attention/flash",
    22,
    "online softmax: no score matrix",
    ON_CUDA_CORES,
    tunables=_CUDA_CORE_TUNABLES,
    tuning_rule=_tune_cuda_cores,
    head_dims=(64, 128, 256),
)
FLASH_MMA = AttentionStage(
    "attention/flash_mma",
    23,
    "tensor cores, with the scores in registers",
    ON_TENSOR_CORES,
    tunables={"block_q": (64, 128, 256), "block_kv": (16, 32, 64, 128), "warps": (4, 8)},
    tuning_rule=_tune_flash_mma,
    head_dims=(32, 64, 96, 128, 192, 256),
    needs_vector_rows=True,
)
FLASH_HOPPER = AttentionStage(
    "attention/flash_hopper",
    24,
    "the softmax overlaps the matmuls",
    ON_HOPPER,
    tunables={
        "block_q": (64, 128, 192, 256),
        "block_kv": tuple(range(32, 257, 16)),
        "stages": (2, 3, 4),
        "overlap": (0, 1),
        "take_turns": (0, 1),
        "lazy_rescale": (0, 1),
        "persistent": (0, 1),
    },
    tuning_rule=_tune_flash_hopper,
    hopper_only=True,
    head_dims=tuple(_HOPPER_TILES),
    needs_vector_rows=True,
)

LADDER = (NAIVE, TILED, FLASH, FLASH_MMA, FLASH_HOPPER)
FLASH_STAGES = (FLASH_HOPPER, FLASH_MMA, FLASH)  # the fastest first
