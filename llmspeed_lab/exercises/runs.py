"""What one call of an answer did."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from llmspeed_lab.emulator.events import Event
from llmspeed_lab.emulator.requests import ACCESSES
from llmspeed_lab.emulator.symbols import UNKNOWN_PLACE, Place
from llmspeed_lab.emulator.tracing import Counts

USAGE = struct.Struct("10q")
_MOST_BLAMED_LINES = 3


class Usage(NamedTuple):
    """Usage in emulator/runtime/machine.h."""

    most_local_bytes: int  # of one thread, in an unoptimised build
    most_shared_bytes: int  # of one block
    most_stored_bytes: int  # by one thread, to global memory
    copied_bytes: int  # out of device memory, by cudaMemcpy
    shuffles: int  # this and the next, by whole warps
    matrix_loads: int
    mma_multiply_adds: int
    launches: int
    early_starts: int  # launches that let the next kernel start before they end
    early_load_bytes: int  # by dependent launches, before their wait


class Access(NamedTuple):
    """One warp's request for elements of one tensor."""

    block: int  # counted straight through the launches, unless they have clusters
    step: int  # orders the accesses of a block
    width: int  # bytes per lane
    elements: set[int]  # offsets into the tensor


@dataclass(frozen=True)
class Run(Counts):
    trial: str = field(kw_only=True, default="")  # its description
    usage: Usage = field(kw_only=True)
    events: list[Event] = field(kw_only=True, repr=False)
    # Rows of LoggedRequest in emulator/runtime/sites.h, with each site replaced by its access.
    requests: NDArray[np.int64] = field(kw_only=True, repr=False)
    addresses: dict[int, int] = field(kw_only=True, repr=False)  # in the answer's process, by ours
    find_lines: Callable[[], Mapping[Place, Counts]] = field(kw_only=True, repr=False)

    @cached_property
    def lines(self) -> Mapping[Place, Counts]:
        """As a trace has them. Finding them takes a process, and few trials ask."""
        return self.find_lines()

    def blame(self, count: str) -> str:
        """The lines that add most to that count, quoted, to end a complaint with."""
        shares = {place: getattr(counts, count) for place, counts in self.lines.items()}
        places = [place for place in shares if shares[place] and place != UNKNOWN_PLACE]
        worst = sorted(places, key=lambda place: -shares[place])[:_MOST_BLAMED_LINES]
        return "".join(f"\n  {shares[place]:,} at {place}: {place.code}" for place in worst)

    def loads_of(self, tensor: torch.Tensor) -> list[Access]:
        return self._accesses("global load", tensor)

    def stores_to(self, tensor: torch.Tensor) -> list[Access]:
        return self._accesses("global store", tensor)

    def elements_loaded(self, tensor: torch.Tensor) -> int:
        """Once for each request that loads them."""
        return sum(len(load.elements) for load in self.loads_of(tensor))

    def _accesses(self, kind: str, tensor: torch.Tensor) -> list[Access]:
        kinds, blocks, _, widths, steps = self.requests[:, :5].T
        blocks = np.cumsum(np.diff(blocks, prepend=0) != 0)
        offsets = self.requests[:, 5:] - self.addresses[tensor.data_ptr()]
        inside = (offsets >= 0) & (offsets < tensor.nbytes)
        size, accesses = tensor.element_size(), []
        for row in np.flatnonzero((kinds == ACCESSES.index(kind)) & inside.any(1)):
            width = min(int(widths[row]), tensor.nbytes)
            elements = (offsets[row, inside[row], None] + np.arange(0, width, size)) // size
            accesses.append(
                Access(int(blocks[row]), int(steps[row]), width, set(elements.ravel().tolist()))
            )
        return accesses
