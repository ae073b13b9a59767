"""The tiles among which gemm/persistent and gemm/stream_k choose.

One that fills the last wave is worth more than a large one, so there are many widths. In
gemm/persistent each is a build of its own, so it has only the ones that some shapes need.
"""

from typing import NamedTuple

from llmspeed_lab.core.stage import Tuning
from llmspeed_lab.families.gemm.problem import GemmProblem
from llmspeed_lab.jit.target import HOPPER, Target, architecture
from llmspeed_lab.multiples import ceil_div, round_up

BLOCK_K = 64
_ROW_BYTES = 2 * BLOCK_K
_BARRIER_BYTES = 1024  # with the ring's alignment
_RESERVED_BYTES = 1024  # which CUDA keeps for itself, of each block
_FRAGMENT_BYTES = 16 * 8 * 4
_MOST_STAGES = 12
MOST_STREAM_K_STAGES = 16
# A cluster lies in one group of 16 or 18 multiprocessors, so most sizes leave some unused.
_SHARE_FOR_CLUSTERS = {1: 1.0, 2: 1.0, 3: 0.89, 4: 0.91, 6: 0.78, 8: 0.91}


class Tile(NamedTuple):
    block_m: int
    block_n: int
    multicast: int = 1
    multicast_a: int = 1
    split_k: int = 1
    swap: int = 0

    @classmethod
    def of(cls, tuning: Tuning) -> "Tile":
        return cls(**{name: tuning[name] for name in cls._fields if name in tuning})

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
    *_tiles(128, (32, 16), swap=1),
    *_tiles(64, (64, 48, 32, 16), swap=1),
    *_tiles(64, (80, 64, 48, 32, 16), swap=1, split_k=2),
    *_tiles(64, (48, 32, 16), swap=1, split_k=3),
    *_tiles(64, (64, 48, 32, 16), swap=1, split_k=4),
    *_tiles(64, (48, 32, 16), swap=1, split_k=6),
    *_tiles(64, (64, 32, 16), swap=1, split_k=8),
    *_tiles(64, (64,), split_k=2),
    *_tiles(64, (64,), split_k=4),
)
# gemm/stream_k takes each of these at any narrower width too, in steps of 8.
WIDEST = {64: 256, 128: 256, 192: 192, 256: 192}  # by block_m
STREAM_K_TILES = tuple(
    Tile(block_m, width, *cluster, swap=swap)
    for block_m, width in WIDEST.items()
    for cluster in ((1, 1), (2, 1), (1, 2), (3, 1), (1, 3), (4, 1), (1, 4), (2, 2))
    for swap in (0, 1)
    if block_m <= 128 or sum(cluster) <= 3  # large tiles gain too little from large clusters
)


def resident_clusters(size: int, multiprocessors: int) -> int:
    """Of blocks that take a multiprocessor each."""
    return max(int(multiprocessors * _SHARE_FOR_CLUSTERS[size]) // size, 1)


def loaded_n(tile: Tile, problem: GemmProblem) -> int:
    """A tile's columns are loaded in whole panels, unless k is their contiguous direction."""
    along_k = problem.a_k_major if tile.swap else problem.b_k_major
    return round_up(tile.block_n, 8 if along_k else BLOCK_K)


def room_on_an_sm(tile: Tile, problem: GemmProblem, target: Target) -> int:
    """In blocks. A thin tile leaves room for the next launch's, so that they can start early."""
    if tile not in THIN_TILES:
        return 1
    resident = resident_clusters(tile.split_k, target.multiprocessors)
    return 3 if 1 < tile.count_clusters(problem.m, problem.n) / resident <= 1.5 else 2


def count_stages(tile: Tile, problem: GemmProblem, target: Target) -> int:
    """As many as fit in a block's share of the multiprocessor."""
    shared_bytes = architecture(HOPPER).max_shared_bytes + _RESERVED_BYTES
    room = shared_bytes // room_on_an_sm(tile, problem, target) - _RESERVED_BYTES - _BARRIER_BYTES
    return min((room - _bytes_beside_the_ring(tile)) // _slot_bytes(tile, problem), _MOST_STAGES)


def _bytes_beside_the_ring(tile: Tile) -> int:
    """The results' boxes, one for each 16 rows, or a thin tile's partial sums and their barrier."""
    if tile not in THIN_TILES:
        return tile.block_m * _ROW_BYTES
    owned = ceil_div(tile.block_m // 16 * tile.block_n // 8, tile.split_k)
    return owned * (tile.split_k - 1) * _FRAGMENT_BYTES + _BARRIER_BYTES


def count_stream_k_stages(tile: Tile, problem: GemmProblem) -> int:
    """Its ring has all the shared memory."""
    room = architecture(HOPPER).max_shared_bytes - _BARRIER_BYTES
    return min(room // _slot_bytes(tile, problem), MOST_STREAM_K_STAGES)


def _slot_bytes(tile: Tile, problem: GemmProblem) -> int:
    return (tile.block_m + loaded_n(tile, problem)) * _ROW_BYTES
