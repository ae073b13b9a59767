"""The requests that a call's warps made, address by address, for the pictures to draw."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from llmspeed_lab.emulator.symbols import Place

ACCESSES = ("global load", "global store", "shared load", "shared store")  # as in runtime/sites.h


@dataclass(frozen=True, slots=True)
class Request:
    """One warp's access. Those of one warp at one site come in the order in which it made them."""

    site: int  # tells apart the accesses that one line makes
    place: Place
    access: str
    block: int
    warp: int
    width: int  # bytes per lane
    addresses: tuple[int | None, ...]  # by lane; offsets in shared memory; None for an idle lane

    def elements_of(self, tensor: torch.Tensor) -> list[int | None]:
        """Each lane's first element, as an offset into `tensor`, or None if it is elsewhere."""
        start, size = tensor.data_ptr(), tensor.element_size()
        storage = tensor.untyped_storage()
        end = storage.data_ptr() + storage.nbytes()
        return [(a - start) // size if a and start <= a < end else None for a in self.addresses]


def rows_touched(requests: Iterable[Request], matrix: torch.Tensor) -> list[int]:
    """In order. Those of a contiguous tensor of more dimensions are numbered straight through."""
    elements = (each for request in requests for each in request.elements_of(matrix))
    return sorted({each // matrix.shape[-1] for each in elements if each is not None})
