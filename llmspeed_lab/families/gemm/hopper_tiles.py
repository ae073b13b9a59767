"""The tiles among which gemm/persistent and gemm/stream_k choose.

One that fills the last wave is worth more than a large one, so there are many widths. But each is
a build of its own, so these are only the ones that some shapes need.
"""

from typing import NamedTuple

from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.jit.target import HOPPER, Target, architecture
from llmspeed_lab.multiples import ceil_div, round_up

BLOCK_K = 64
_ROW_BYTES = 2 * BLOCK_K
_BARRIER_BYTES = 1024  # with the ring's alignment
_RESERVED_BYTES = 1024  # which CUDA keeps for itself, of each block
_MOST_STAGES = 12
_SHARE_FOR_LARGE_CLUSTERS = 0.91  # of the multiprocessors: clusters above two leave some unused


class Tile(NamedTuple):
    block_m: int
    block_n: int
    multicast: int = 1
    multicast_a: int = 1
    split_k: int = 1
    swap: int = 0

    @property
    def cluster_size(self) -> int:
        return self.multicast * self.multicast_a * self.split_k

    def count_clusters(self, m: int, n: int) -> int:
        rows, cols = (n, m) if self.swap else (m, n)
        down = ceil_div(rows or 1, self.block_m * self.multicast)
        return down * ceil_div(cols or 1, self.block_n * self.multicast_a)


def _tiles(block_m: int, widths: tuple[int, ...], **form: int) -> tuple[Tile, ...]:
    return tuple(Tile(block_m, width, **form) for width in widths)


WHOLE_TILES = (
    *_tiles(128, (256, 224), multicast=2),
    *_tiles(128, (256, 208, 192, 176, 160, 144, 128, 112, 96, 64)),
    *_tiles(192, (192, 160, 144, 128, 112, 96)),
    *_tiles(64, (192, 160, 128, 96, 80, 64)),
    *_tiles(192, (192,), multicast=2),
    *_tiles(64, (144, 128, 112, 96, 80), multicast=2),
)
# gemm/persistent's thin tiles. Blocks share a multiprocessor, and each takes only one tile.
THIN_TILES = (
    *_tiles(128, (16,), swap=1),
    *_tiles(64, (32, 16), swap=1),
    *_tiles(64, (48, 32, 16), swap=1, split_k=2),
    *_tiles(64, (16,), swap=1, split_k=3),
    *_tiles(64, (48, 32, 16), swap=1, split_k=4),
    *_tiles(64, (64, 32, 16), swap=1, split_k=8),
    *_tiles(64, (64,), split_k=2),
    *_tiles(64, (64,), split_k=4),
)
STREAM_K_TILES = (
    *_tiles(128, (256,), multicast=2),
    *_tiles(128, (128,), multicast_a=2),
    *_tiles(128, (128, 80), multicast_a=4),
    *_tiles(64, (96, 64), multicast_a=4),
    *_tiles(192, (160, 144, 112, 80), swap=1),
    *_tiles(128, (224, 208, 176, 160, 144), swap=1, multicast=2),
    *_tiles(128, (144, 112, 96, 80), swap=1, multicast_a=2),
    *_tiles(128, (144, 96), swap=1, multicast=4),
    *_tiles(64, (160, 128, 96), swap=1, multicast=4),
    *_tiles(64, (112, 80, 64), swap=1, multicast=2, multicast_a=2),
)


def resident_clusters(size: int, multiprocessors: int) -> int:
    """Of blocks that take a multiprocessor each."""
    return max(int(multiprocessors * (_SHARE_FOR_LARGE_CLUSTERS if size > 2 else 1)) // size, 1)


def loaded_n(tile: Tile, problem: GemmProblem) -> int:
    """A tile's columns are loaded in whole panels, unless k is their contiguous direction."""
    along_k = problem.a_k_major if tile.swap else problem.b_k_major
    return round_up(tile.block_n, 8 * tile.multicast if along_k else BLOCK_K)


def room_on_an_sm(tile: Tile, problem: GemmProblem, target: Target) -> int:
    """In blocks. A thin tile leaves room for the next launch's, so that they can start early."""
    if tile not in THIN_TILES:
        return 1
    per_sm = tile.count_clusters(problem.m, problem.n) / target.multiprocessors
    return 3 if tile.split_k == 1 and 1 < per_sm <= 1.5 else 2


def count_stages(tile: Tile, problem: GemmProblem, target: Target) -> int:
    """As many as fit beside the results' boxes, one for each 16 rows. A thin tile has none."""
    shared_bytes = architecture(HOPPER).max_shared_bytes + _RESERVED_BYTES
    room = shared_bytes // room_on_an_sm(tile, problem, target) - _RESERVED_BYTES - _BARRIER_BYTES
    boxes = 0 if tile in THIN_TILES else tile.block_m * _ROW_BYTES
    slot_bytes = (tile.block_m + loaded_n(tile, problem)) * _ROW_BYTES
    return min((room - boxes) // slot_bytes, _MOST_STAGES)
