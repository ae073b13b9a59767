"""For a mask that one launch cannot express, such as an image whose tokens all see each other.

Each query sees one run of keys. Neighbouring queries form a band for as long as each end of that
run either stands still or moves on by one key per query, and a band takes one launch.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Band(NamedTuple):
    """The band's query i sees the keys from `start + i * start_step` up to `end + i * end_step`."""

    queries: int
    start: int
    end: int
    start_step: int = 0
    end_step: int = 0


def cut_into_bands(starts: list[int], ends: list[int]) -> list[Band]:
    bands: list[Band] = []
    for start, end in zip(starts, ends, strict=True):
        if bands and (longer := _extended(bands[-1], start, end)):
            bands[-1] = longer
        else:
            bands.append(Band(1, start, end))
    return bands


def _extended(band: Band, start: int, end: int) -> Band | None:
    """The band with one more query, if that query's run continues it."""
    count = band.queries
    steps = (int(start > band.start), int(end > band.end)) if count == 1 else band[3:]
    continues = (start, end) == (band.start + count * steps[0], band.end + count * steps[1])
    return Band(count + 1, band.start, band.end, *steps) if continues else None


def attend_in_bands(
    attention: Callable[..., torch.Tensor],
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    bands: list[list[Band]],
) -> torch.Tensor:
    """`bands` has a list for each sequence, or one for the whole batch."""
    sequences = []
    for own, queries, keys, values in zip(
        bands, *(each.chunk(len(bands)) for each in (q, k, v)), strict=True
    ):
        parts = zip(own, queries.split([band.queries for band in own], dim=2), strict=True)
        results = [_attend_band(attention, band, part, keys, values) for band, part in parts]
        sequences.append(torch.cat(results, dim=2))
    return torch.cat(sequences)


def _attend_band(
    attention: Callable[..., torch.Tensor],
    band: Band,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
) -> torch.Tensor:
    """An end that moves is an edge of the kernels' mask. One that stands still is the slice's."""
    keys = slice(band.start, band.end + (band.queries - 1) * band.end_step)
    width = band.end - band.start
    return attention(
        q,
        k[:, :, keys],
        v[:, :, keys],
        is_causal=bool(band.start_step or band.end_step),
        causal_offset=width - 1,
        window=width if band.start_step else None,
    )
