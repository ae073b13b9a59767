"""What PyTorch's allocator takes from CUDA, for the segments that engine/allocation.py asks for."""

from collections.abc import Iterable
from typing import NamedTuple

from llmspeed_lab.multiples import round_up
from llmspeed_lab.planning.footprint import MIB

ALIGNMENT = 512
MOST_SMALL = MIB  # tensors up to this size come from small segments, and never from a large one
SMALL_SEGMENT = 2 * MIB
_LEAST_LARGE = 10 * MIB  # for less, the allocator would take 20 MiB


def packed(sizes: Iterable[int]) -> int:
    """Tensors of so many bytes, end to end."""
    return sum(round_up(size, ALIGNMENT) for size in sizes)


def large_segment(size: int) -> int:
    """The least request of at least `size` for which the allocator takes nothing extra."""
    return max(round_up(size, 2 * MIB), _LEAST_LARGE) if size else 0


class Scratch(NamedTuple):
    """Segments in which temporary tensors come and go."""

    large: int  # the bytes that one must hold
    small_segments: int

    @property
    def nbytes(self) -> int:
        return large_segment(self.large) + self.small_segments * SMALL_SEGMENT
