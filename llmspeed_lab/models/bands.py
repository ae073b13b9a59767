"""Attention under a mask that one launch cannot express: a window, packed sequences, an image.

Each query sees one run of keys. Neighbouring queries form a band for as long as each end of that
run either stands still or moves on by one key per query, and a band takes one launch or two.
"""

from typing import NamedTuple

import torch

from llmspeed_lab.families.attention import flash_attention

Attended = tuple[torch.Tensor, torch.Tensor]  # [B, H, Nq, D], and the log-sum-exp [B, H, Nq]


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
    # A moving start has to stay among the first query's keys: see `_attend_band`.
    if continues and (start == band.start or start < band.end):
        return Band(count + 1, band.start, band.end, *steps)
    return None


def attend_in_bands(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None, bands: list[list[Band]]
) -> Attended:
    """`bands` has a list for each sequence, or one for the whole batch."""
    sequences = []
    for own, queries, keys, values in zip(
        bands, *(each.chunk(len(bands)) for each in (q, k, v)), strict=True
    ):
        parts = zip(own, queries.split([band.queries for band in own], dim=2), strict=True)
        results = [_attend_band(band, part, keys, values, scale) for band, part in parts]
        sequences.append(_joined(results, dim=2))
    return _joined(sequences, dim=0)


def _attend_band(
    band: Band, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float | None
) -> Attended:
    # From this key on, the band has a straight left edge, as the kernels need.
    split = band.start + band.queries * band.start_step
    right = slice(split, band.end + (band.queries - 1) * band.end_step)
    out, lse = flash_attention(
        q,
        k[:, :, right],
        v[:, :, right],
        scale,
        is_causal=bool(band.end_step),
        causal_offset=band.end - 1 - split,
        return_lse=True,
    )
    if not band.start_step:
        return out, lse

    # The keys before it form an upper triangle, which read backwards is a causal mask.
    left = slice(band.start, split)
    q, k, v = (each.flip(2) for each in (q, k[:, :, left], v[:, :, left]))
    left_out, left_lse = (
        each.flip(2) for each in flash_attention(q, k, v, scale, is_causal=True, return_lse=True)
    )
    # Two softmaxes become one as the splits of attention/decode do.
    left_share = torch.sigmoid(left_lse - lse)[..., None]
    merged = torch.lerp(out.float(), left_out.float(), left_share)
    return merged.to(out.dtype), torch.logaddexp(lse, left_lse)


def _joined(results: list[Attended], dim: int) -> Attended:
    outs, lses = zip(*results, strict=True)
    return torch.cat(outs, dim), torch.cat(lses, dim)
