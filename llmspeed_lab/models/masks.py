"""Turns a model's mask into the kernels' terms: padding, a diagonal, a window, or packing.

transformers asks for the mask once per forward pass, and hands the answer to every layer. So
whatever has to wait for the GPU happens here, and a refusal comes before the cache is touched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.nn.functional import pad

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
    window: int | None = None
    # Where packed sequences begin, counting through the batch as if its rows lay end to end.
    cu_seqlens: torch.Tensor | None = None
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
        if q_length > 1 and seen.all():  # a mask of ones, as tokenizers give
            return VisibleKeys(lengths, is_causal, offset)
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
    if q_len == 1:
        return VisibleKeys(lengths, kv_starts=starts[:, 0], kv_lens=ends[:, 0])
    if visible := _as_one_band(starts, ends, lengths) or _as_packed(starts, ends, lengths):
        return visible
    bands = [cut_into_bands(*run) for run in zip(starts.tolist(), ends.tolist(), strict=True)]
    return VisibleKeys(lengths, bands=bands[:1] if bands.count(bands[0]) == len(bands) else bands)


def _as_one_band(
    starts: torch.Tensor, ends: torch.Tensor, lengths: tuple[int, int]
) -> VisibleKeys | None:
    """The tightest padding, diagonal and window around these runs, if they let no more through."""
    (q_len, kv_len), is_empty = lengths, starts == ends
    first = starts.masked_fill(is_empty, kv_len).amin(1, keepdim=True)
    last = ends.amax(1, keepdim=True)
    diagonal = torch.arange(1, q_len + 1, device=ends.device)
    right = (ends - diagonal).masked_fill(is_empty, -q_len).max()
    left = (starts - diagonal).masked_fill(is_empty, kv_len).min()

    def fits(lower: torch.Tensor, upper: torch.Tensor) -> torch.Tensor:
        return torch.where(is_empty, upper <= lower, (lower == starts) & (upper == ends)).all()

    causal_ends = torch.minimum(diagonal + right, last)
    window_starts = torch.maximum(diagonal + left, first)
    choices = [fits(first, last), fits(first, causal_ends), fits(window_starts, causal_ends)]
    has_padding = (first > 0).any() | (last < kv_len).any()
    facts = torch.stack([*choices, has_padding, right, right - left]).tolist()
    is_full, is_causal, is_windowed, is_padded, offset, window = facts
    kv_starts, kv_lens = (first[:, 0], last[:, 0]) if is_padded else (None, None)
    if is_full:
        return VisibleKeys(lengths, False, 0, kv_starts, kv_lens)
    if is_causal or is_windowed:
        return VisibleKeys(lengths, True, offset, kv_starts, kv_lens, None if is_causal else window)
    return None


def _as_packed(
    starts: torch.Tensor, ends: torch.Tensor, lengths: tuple[int, int]
) -> VisibleKeys | None:
    """Causal sequences, with or without a window. One begins where a token sees only itself."""
    tokens = torch.arange(lengths[0], device=ends.device)
    if lengths[0] != lengths[1] or not (ends == tokens + 1).all():
        return None
    begins = starts == tokens
    own_first = (tokens * begins).cummax(1).values
    window = int((ends - starts).max())
    if not torch.equal(starts, torch.maximum(own_first, ends - window)):
        return None
    offsets = pad(begins.flatten(), (0, 1), value=True).nonzero()[:, 0]
    has_window = not torch.equal(starts, own_first)
    return VisibleKeys(lengths, True, window=window if has_window else None, cu_seqlens=offsets)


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
