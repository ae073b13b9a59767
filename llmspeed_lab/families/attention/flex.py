"""Compiled FlexAttention, which windows, soft caps and packed sequences are measured against."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from llmspeed_lab.core.peers import Peer

FLEX = "FlexAttention"
_MOST_COMPILED_MASKS = 256  # past its limit, torch.compile would stop compiling


def flex_peer(
    length: int,
    device: torch.device,
    *,
    causal: bool,
    window: int,
    softcap: float,
    offsets: Sequence[int] | None,
) -> Peer:
    """Self-attention. Its block mask is made here, and so is not part of its time."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention  # slow

    width = torch.tensor(window, dtype=torch.int32, device=device)  # so windows share one kernel
    lengths = torch.tensor([b - a for a, b in itertools.pairwise(offsets or (0, length))])
    documents = torch.repeat_interleave(lengths).to(device, torch.int32)
    has_window, has_documents = bool(window), offsets is not None

    def sees(sequence: Any, head: Any, query: Any, key: Any) -> Any:
        seen = key <= query if causal else key >= 0
        if has_window:
            seen = seen & (query - key < width)
        if has_documents:
            seen = seen & (documents[query] == documents[key])
        return seen

    def cap(score: Any, sequence: Any, head: Any, query: Any, key: Any) -> Any:
        return softcap * torch.tanh(score / softcap)

    is_masked = causal or has_documents
    blocks = create_block_mask(sees, None, None, length, length, device) if is_masked else None
    compiled = torch.compile(flex_attention, fullgraph=True, dynamic=False)

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Any:
        with torch._dynamo.config.patch(recompile_limit=_MOST_COMPILED_MASKS):
            return compiled(q, k, v, cap if softcap else None, blocks, enable_gqa=True)

    return attend
