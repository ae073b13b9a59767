"""Which kernel serves `flash_attention`."""

from typing import Any

import torch

from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.families.attention.decode.call import run_decode
from llmspeed_lab.families.attention.decode.ladder import DECODE
from llmspeed_lab.families.attention.forward.call import run_attention
from llmspeed_lab.families.attention.forward.ladder import FLASH_STAGES
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.kv_cache.storage import HEAD_DIMS
from llmspeed_lab.jit.target import target_for


def run_flash(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    options: AttentionOptions,
    out: torch.Tensor | None,
    return_lse: bool,
) -> Any:
    is_one_query = isinstance(q, torch.Tensor) and q.ndim == 4 and q.shape[2] == 1
    is_packed = options.cu_seqlens_q is not None or options.cu_seqlens_k is not None
    lacks_causal = options.window is not None and not options.is_causal  # only decoding allows it
    is_step = is_one_query and not is_packed and not lacks_causal
    if is_step and can_decode(q.shape[3], q.dtype, q.device):
        return run_decode(DECODE, q, k, v, options, out, return_lse)
    return run_attention(FLASH_STAGES, q, k, v, options, out, return_lse)


@cached_plan
def can_decode(head_dim: int, dtype: torch.dtype, device: torch.device) -> bool:
    return head_dim in HEAD_DIMS and DECODE.suits(target_for(device), dtype)
