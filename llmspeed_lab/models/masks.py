"""Turns a model's mask into the kernels' terms: a run of keys per sequence, and a diagonal.

transformers asks for the mask once per forward pass, and hands the answer to every layer. So
whatever has to wait for the GPU happens here, and a refusal comes before the cache is touched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from llmspeed_lab.errors import InputError
from llmspeed_lab.models.bands import Band, cut_into_bands

USE_EAGER = 'use attn_implementation="eager"'
_QUERIES_AT_ONCE = 1024  # so that reading a long prompt's mask takes no N x N memory
_MASKED_SCORE = -1e4  # the mildest that models add to a score in order to hide its key
_NOT_A_TENSOR = (
    f"this model computes with its attention mask itself, so the lab cannot stand in: {USE_EAGER}"
)

Rows = Callable[[int, int], torch.Tensor]  # for a range of queries, booleans [B, queries, Nkv]


class _NoSuchAttribute(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` still works."""


@dataclass(frozen=True)
class VisibleKeys:
    """Stands where the [B, 1, Nq, Nkv] mask would. A model that takes it for one gets an error."""

    lengths: tuple[int, int]  # Nq and Nkv
    is_causal: bool = False
    causal_offset: int = 0
    kv_starts: torch.Tensor | None = None
    kv_lens: torch.Tensor | None = None
    # Where the fields above cannot say it: the bands of each sequence, or one list for them all.
    bands: list[list[Band]] | None = None

    ndim = 4  # by which transformers knows a finished mask

    def __getattr__(self, name: str) -> NoReturn:
        raise _NoSuchAttribute(f"{_NOT_A_TENSOR} (it asked for .{name})")

    def __getitem__(self, index: object) -> NoReturn:
        raise InputError(_NOT_A_TENSOR)

    @classmethod
    def __torch_function__(cls, *args: object, **kwargs: object) -> NoReturn:
        raise InputError(_NOT_A_TENSOR)


def find_visible_keys(
    *, q_length: int, kv_length: int, q_offset: int | torch.Tensor = 0, **arguments: Any
) -> VisibleKeys:
    """Takes the arguments of transformers' `sdpa_mask`, and stands for the same mask or raises."""
    from transformers import masking_utils

    padding = arguments.get("attention_mask")
    if isinstance(padding, VisibleKeys):  # for a static cache, `generate` has asked already
        return padding
    lengths = (q_length, kv_length)
    arguments |= {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}

    def rows(start: int, stop: int) -> torch.Tensor:
        mask: torch.Tensor = masking_utils.sdpa_mask(
            q_length=stop - start, q_offset=q_offset + start, kv_length=kv_length, **arguments
        )
        return mask[:, 0]

    pattern = arguments.get("mask_function", masking_utils.causal_mask_function)
    is_causal = pattern is masking_utils.causal_mask_function
    if not is_causal and pattern is not masking_utils.bidirectional_mask_function:
        read: Callable[..., VisibleKeys] = _read_every_row
        if torch.compiler.is_compiling():  # it would unroll the loop over a long prompt's queries
            read = torch.compiler.disable(read)
        return read(rows, lengths, padding)

    # A static cache keeps its length on the GPU. One query can do without reading it.
    length_on_device = q_length == 1 and isinstance(q_offset, torch.Tensor)
    is_causal = is_causal and not length_on_device
    offset = int(q_offset - arguments.get("kv_offset", 0)) if is_causal else 0
    if padding is None and not length_on_device:
        return VisibleKeys(lengths, is_causal, offset)
    # With or without a diagonal, the last query sees every key that any query sees.
    seen = rows(q_length - 1, q_length)
    starts, ends = _runs(seen)
    if padding is not None:
        _refuse_holes(seen, padding)
    return VisibleKeys(lengths, is_causal and q_length > 1, offset, starts[:, 0], ends[:, 0])


def read_table(table: torch.Tensor, batch: int, lengths: tuple[int, int]) -> VisibleKeys:
    """For a mask that the model or its caller has spelt out, as booleans or as terms to add."""
    if table.dtype != torch.bool:
        if not ((table == 0) | (table <= _MASKED_SCORE)).all():
            raise InputError(
                f"this layer's mask adds a bias to the scores, which the lab's kernels lack: "
                f"{USE_EAGER}"
            )
        table = table == 0
    shape = (batch, 1, *lengths)
    if table.ndim != 4 or any(got not in (1, n) for got, n in zip(table.shape, shape, strict=True)):
        raise InputError(
            f"this layer's mask has shape {list(table.shape)}, but the lab's kernels take one that "
            f"all heads share, {list(shape)}: {USE_EAGER}"
        )
    seen = table.expand(shape)[:, 0]
    return _read_every_row(lambda start, stop: seen[:, start:stop], lengths, padding=None)


def _read_every_row(
    rows: Rows, lengths: tuple[int, int], padding: torch.Tensor | None
) -> VisibleKeys:
    q_len, _ = lengths
    runs = []
    for first in range(0, q_len, _QUERIES_AT_ONCE):
        seen = rows(first, min(first + _QUERIES_AT_ONCE, q_len))
        _refuse_holes(seen, padding)
        runs.append(torch.stack(_runs(seen)))
    starts, ends = torch.cat(runs, -1)
    last_start, last_end = starts[:, -1:], ends[:, -1:]

    def is_cut_off_at(limits: torch.Tensor) -> bool:
        """Whether each query sees the last one's keys up to its own limit, and no others."""
        counts = (torch.minimum(limits, last_end) - last_start).clamp(min=0)
        return bool(((ends - starts == counts) & ((starts == last_start) | (counts == 0))).all())

    bounds = last_start[:, 0], last_end[:, 0]
    if q_len == 1 or is_cut_off_at(last_end):
        return VisibleKeys(lengths, False, 0, *bounds)
    diagonal = torch.arange(1, q_len + 1, device=ends.device)
    offset = int((ends - diagonal).masked_fill(ends == 0, -q_len).max())
    if is_cut_off_at(diagonal + offset):
        return VisibleKeys(lengths, True, offset, *bounds)

    bands = [cut_into_bands(*run) for run in zip(starts.tolist(), ends.tolist(), strict=True)]
    return VisibleKeys(lengths, bands=bands[:1] if bands.count(bands[0]) == len(bands) else bands)


def _runs(seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Where each row's keys start and end, if it has no hole. An empty row gets 0 and 0."""
    starts = seen.byte().argmax(-1)
    return starts, starts + seen.sum(-1)


def _has_hole(seen: torch.Tensor) -> bool:
    starts, ends = (bound[..., None] for bound in _runs(seen))
    keys = torch.arange(seen.size(-1), device=seen.device)
    return not torch.equal(seen, (starts <= keys) & (keys < ends))


def _refuse_holes(seen: torch.Tensor, padding: torch.Tensor | None) -> None:
    if not _has_hole(seen):
        return
    if padding is not None and _has_hole(padding.bool()):
        raise InputError(
            "attention_mask has a hole, but the lab's kernels see one unbroken run of keys in each "
            f'sequence: to generate, pad with padding_side="left", or else {USE_EAGER}'
        )
    raise InputError(
        "this layer's mask hides keys that lie between others which the same query sees, but the "
        f"lab's kernels see one unbroken run: {USE_EAGER}"
    )
