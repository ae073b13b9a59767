"""What a tile of an 8-bit stage costs."""

from typing import NamedTuple

from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

# In clock cycles, for a step of 128 bytes along k.
_OUTPUTS_PER_CYCLE = 32  # of one multiprocessor
_MULTICAST_ROW_CYCLES = 0.7  # to receive a row that is shared; any other takes one
_UNHIDDEN_LOADING = 0.2  # the share of the loads' time that is lost even under long matmuls


class Tile(NamedTuple):
    block_m: int
    block_n: int
    stages: int
    multicast: int = 1


def count_blocks(tile: Tile, m: int, n: int) -> int:
    return ceil_div(m, tile.block_m * tile.multicast) * ceil_div(n, tile.block_n) * tile.multicast


def step_cycles(tile: Tile, blocks: int, target: Target) -> float:
    """Large tiles load less for what they multiply."""
    received = tile.block_m + tile.block_n * (_MULTICAST_ROW_CYCLES if tile.multicast > 1 else 1)
    sharing_a_path = 2 if 2 * blocks > target.multiprocessors else 1  # they load in pairs
    loading = sharing_a_path * received
    multiplying = tile.block_m * tile.block_n / _OUTPUTS_PER_CYCLE
    return max(multiplying, loading) + _UNHIDDEN_LOADING * loading
