"""What the GEMM pictures are drawn from: real runs on the emulator, kept for the next redraw."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from llmspeed_lab.core.registry import stage
from llmspeed_lab.emulator.requests import Request
from llmspeed_lab.emulator.tracing import log_requests

LANES = 32

Cell = tuple[int, int]  # row and column


@dataclass(frozen=True)
class Run:
    """One block of a stage, and every request that it made."""

    a: torch.Tensor
    b: torch.Tensor
    out: torch.Tensor
    requests: Sequence[Request]

    def made_by(self, warp: int, access: str) -> list[Request]:
        return [r for r in self.requests if r.warp == warp and r.access == access]

    def touching(self, matrix: torch.Tensor, warp: int) -> list[list[Cell]]:
        """The lanes' elements, for each of a warp's requests to `matrix`, in the order of k."""
        requests = self.made_by(warp, "global load") + self.made_by(warp, "global store")
        return sorted(cells for request in requests if (cells := _cells_of(request, matrix)))

    def tile_of(self, matrix: torch.Tensor) -> dict[int, Cell]:
        """By address in shared memory, the first element of each piece that was copied there."""
        tile: dict[int, Cell] = {}
        for warp in {request.warp for request in self.requests}:
            # A warp's n-th store delivers its n-th load. Any further stores are not copies.
            loads, stores = self.made_by(warp, "global load"), self.made_by(warp, "shared store")
            for load, store in zip(loads, stores, strict=False):
                if cells := _cells_of(load, matrix):
                    tile.update(zip(addresses_of(store), cells, strict=True))
        return tile


@functools.cache
def run_block(
    name: str,
    shape: tuple[int, int, int],
    dtype: torch.dtype = torch.float32,
    *,
    linear: bool = False,
    **tuning: int,
) -> Run:
    """`shape` is (m, n, k), and has to fit one block. With `linear`, b is a transposed view."""
    m, n, k = shape
    a, out = torch.zeros(m, k, dtype=dtype), torch.zeros(m, n)
    b = torch.zeros(n, k, dtype=dtype).t() if linear else torch.zeros(k, n, dtype=dtype)
    return Run(a, b, out, log_requests(stage(name), a, b, out=out, **tuning))


def addresses_of(request: Request) -> list[int]:
    return [address for address in request.addresses if address is not None]


def _cells_of(request: Request, matrix: torch.Tensor) -> list[Cell]:
    offsets = [offset for offset in request.elements_of(matrix) if offset is not None]
    rows, cols = matrix.shape
    if matrix.is_contiguous():
        return [divmod(offset, cols) for offset in offsets]
    return [(offset % rows, offset // rows) for offset in offsets]
