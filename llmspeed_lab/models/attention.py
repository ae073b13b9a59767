"""The function that a transformers model calls for attention, in each of its layers."""

import functools
from typing import Any

import torch
from torch.nn.functional import pad

from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention import flash_attention, packed_attention
from llmspeed_lab.models.bands import attend_in_bands
from llmspeed_lab.models.masks import USE_EAGER, VisibleKeys, read_table

# A model passes on whatever it was called with. These have no bearing on attention, or have had
# theirs on the mask. Any other is refused, so that an option invented later is not ignored.
_BYSTANDERS = frozenset(
    {
        "cache_position",
        "deterministic",
        "encoder_hidden_states",
        "grid_thw",
        "labels",
        "logits_to_keep",
        "max_length_k",
        "max_length_q",
        "num_items_in_batch",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "seq_idx",
        "shift_labels",
        "token_type_ids",
        "use_cache",
    }
)
_MEANINGS = {
    "indices": "a choice of keys for each query",
    "output_attentions": "the attention weights",
    "position_bias": "a bias on the scores",
}


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: VisibleKeys | torch.Tensor | None = None,
    *,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    cu_seq_lens_q: torch.Tensor | None = None,
    cu_seq_lens_k: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Takes [B, H, N, D], and returns [B, Nq, Hq, D] and no weights, as transformers expects.

    `s_aux` holds each head's attention sink: one more score in the softmax, which has no value.
    """
    _check_options(dropout, options)
    lengths = (query.size(2), key.size(2))
    if attention_mask is None:
        attention_mask = _implied_mask(module, lengths, is_causal, sliding_window)
    elif isinstance(attention_mask, torch.Tensor):
        attention_mask = read_table(attention_mask, len(query), lengths)
    visible = _checked_mask(attention_mask, lengths)

    # The kernels have one width for all three. Columns of zeros change no score.
    key_width, value_width = key.size(3), value.size(3)
    if key_width > value_width:
        value = pad(value, (0, key_width - value_width))
    elif key_width < value_width:
        query, key = (pad(each, (0, value_width - key_width)) for each in (query, key))
        scaling = key_width**-0.5 if scaling is None else scaling

    scores: dict[str, Any] = dict(scale=scaling, softcap=softcap, sinks=s_aux)
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None or visible.cu_seqlens is not None:
        offsets = _packing(visible, cu_seq_lens_q, cu_seq_lens_k, query.device)
        out = _attend_packed(query, key, value, offsets, visible, scores)
    elif visible.bands:
        attention = functools.partial(flash_attention, **scores)
        out = attend_in_bands(attention, query, key, value, visible.bands).transpose(1, 2)
    else:
        out = _attend_at_once(query, key, value, visible, scores).transpose(1, 2)
    return out[..., :value_width].contiguous(), None


def _attend_at_once(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, visible: VisibleKeys, scores: dict[str, Any]
) -> Any:
    starts, lens = (
        None if bounds is None else bounds.to(q.device)  # layers may be on several GPUs
        for bounds in (visible.kv_starts, visible.kv_lens)
    )
    return flash_attention(
        q,
        k,
        v,
        is_causal=visible.is_causal,
        causal_offset=visible.causal_offset,
        kv_starts=starts,
        kv_lens=lens,
        window=visible.window,
        out=_token_major_out(q),
        **scores,
    )


def _attend_packed(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    offsets: tuple[torch.Tensor, torch.Tensor],
    visible: VisibleKeys,
    scores: dict[str, Any],
) -> torch.Tensor:
    """Returns [B, Nq, Hq, D]."""
    batch, _, q_len, _ = q.shape
    q, k, v = (each.transpose(1, 2).flatten(0, 1) for each in (q, k, v))
    out = packed_attention(
        q, k, v, *offsets, is_causal=visible.is_causal, window=visible.window, **scores
    )
    return out.view(batch, q_len, *out.shape[1:])


def _packing(
    visible: VisibleKeys,
    of_queries: torch.Tensor | None,
    of_keys: torch.Tensor | None,
    device: torch.device,
) -> tuple[torch.Tensor, torch.Tensor]:
    """A sequence begins wherever the mask or the caller says that one does."""
    of_mask = None if visible.cu_seqlens is None else visible.cu_seqlens.to(device)
    if of_mask is not None and of_queries is None and of_keys is None:
        return of_mask, of_mask
    if of_queries is None or of_keys is None:
        raise InputError("packed sequences need both cu_seq_lens_q and cu_seq_lens_k")
    q_len, kv_len = visible.lengths
    is_off_diagonal = visible.is_causal and visible.causal_offset != kv_len - q_len
    if visible.bands or visible.kv_lens is not None or is_off_diagonal:
        raise InputError(
            "cu_seq_lens_q gives packed sequences, but the mask has padding or a shape of its own: "
            "pass position_ids and use_cache=False instead, and no attention_mask"
        )
    if of_mask is None:
        of_queries, of_keys = (x.to(device) if x.is_cuda else x for x in (of_queries, of_keys))
        return of_queries, of_keys
    of_queries, of_keys = (
        torch.cat([of_mask, each.to(device)]).sort().values for each in (of_queries, of_keys)
    )
    return of_queries, of_keys


def _check_options(dropout: float, options: dict[str, Any]) -> None:
    if dropout:
        raise InputError(
            f"attention dropout is {dropout}, but the lab's kernels have none: call model.eval(), "
            "or set it to 0 in the model's config"
        )
    if _weights_are_collected():
        options = options | {"output_attentions": True}
    for name, value in options.items():
        if value is not None and value is not False and name not in _BYSTANDERS:
            meaning = _MEANINGS.get(name, "something unknown")
            raise InputError(
                f"{name} asks attention for {meaning}, which the lab's kernels lack: {USE_EAGER}"
            )


def _weights_are_collected() -> bool:
    """GPT-2 keeps `output_attentions` from its layers, and then only transformers' hooks know."""
    from transformers.utils.output_capturing import _active_collector

    return not torch.compiler.is_compiling() and "attentions" in (_active_collector.get() or ())


def _implied_mask(
    module: torch.nn.Module, lengths: tuple[int, int], is_causal: bool | None, window: int | None
) -> VisibleKeys:
    """For a layer that builds no mask, such as an image encoder's."""
    q_len, kv_len = lengths
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    if window is not None and window >= kv_len:
        window = None
    if window is not None and not is_causal:
        raise InputError(
            f"sliding_window is {window}, but there is no mask to say how far it reaches on each "
            f"side: {USE_EAGER}"
        )
    if is_causal and q_len not in (1, kv_len):
        raise InputError(
            f"there is no mask to say where {q_len} causal queries stand among {kv_len} keys: "
            f"{USE_EAGER}"
        )
    return VisibleKeys(lengths, bool(is_causal), kv_len - q_len, window=window)


def _checked_mask(mask: object, lengths: tuple[int, int]) -> VisibleKeys:
    if not isinstance(mask, VisibleKeys):
        raise InputError(
            f"attention_mask is a {type(mask).__name__}, but must be a tensor: {USE_EAGER}"
        )
    if mask.lengths != lengths:
        raise InputError(
            f"the mask is for {mask.lengths} queries and keys, but this layer has {lengths}: "
            f"{USE_EAGER}"
        )
    return mask


def _token_major_out(query: torch.Tensor) -> torch.Tensor | None:
    """Saves the copy into the next layer's layout. Only a plain eager call takes an `out`."""
    if (
        torch.is_grad_enabled()
        or torch.is_autocast_enabled(query.device.type)
        or torch.compiler.is_compiling()
    ):
        return None
    batch, heads, q_len, head_dim = query.shape
    return query.new_empty(batch, q_len, heads, head_dim).transpose(1, 2)
