"""Estimates where one layer of Llama 3.1 8B spends its time, from the record of its kernels."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from llmspeed_lab.bench.prefill import LLAMA_3_8B, TOKENS, random_llama
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.core.case import Case
from llmspeed_lab.families.attention import SDPA_CUDNN, DecodeCase, small_attention
from llmspeed_lab.families.gemm import CUBLAS, LLAMA_LAYERS

LINEAR, ATTENTION, CACHE = "linear layers", "attention", "growing the cache"
PROMPT_ATTENTION = small_attention(TOKENS, "bf16", 128, causal=True)
DECODE_STEP = DecodeCase(16, TOKENS)

# Where an operation counts, by the innermost of these modules that it runs in.
_PARTS = {
    "": "residual sums",
    "input_layernorm": "norms",
    "post_attention_layernorm": "norms",
    "self_attn": "rotary positions",
    "mlp": "activation",
}


def prefill_ms(tokens: int = TOKENS) -> dict[str, float]:
    """One stock layer. Attention grows as the length squared, and the rest as the length."""
    growth = tokens / TOKENS
    more_heads = LLAMA_3_8B["num_attention_heads"] / PROMPT_ATTENTION.batch / PROMPT_ATTENTION.heads
    return {
        LINEAR: _linear_ms(TOKENS) * growth,
        ATTENTION: _peer_ms(PROMPT_ATTENTION, SDPA_CUDNN) * more_heads * growth**2,
        **{part: _moving_ms(size) * growth for part, size in other_bytes(1, TOKENS).items()},
    }


def decode_ms() -> dict[str, float]:
    """One stock layer on DECODE_STEP. A DynamicCache is read and written whole for every token."""
    return {
        LINEAR: _linear_ms(DECODE_STEP.batch),
        ATTENTION: _peer_ms(DECODE_STEP, SDPA_CUDNN),
        **{part: _moving_ms(size) for part, size in other_bytes(DECODE_STEP.batch, 1).items()},
        CACHE: _moving_ms(2 * DECODE_STEP.least_bytes),
    }


@functools.cache
def other_bytes(batch: int, tokens: int) -> dict[str, int]:
    """What transformers' layer reads and writes outside its products and its attention."""
    model = random_llama(LLAMA_3_8B, 1, torch.device("meta"), torch.bfloat16)  # shapes, no values
    (layer,), counter = model.layers, _ByteCounter()
    for name, part in _PARTS.items():
        counter.follow(layer.get_submodule(name), part)
    hidden = torch.empty(batch, tokens, model.config.hidden_size, device="meta").bfloat16()
    angles = hidden.new_empty(1, tokens, model.config.head_dim)
    with torch.no_grad(), counter:
        layer(hidden, position_embeddings=(angles, angles))
    return dict(counter.bytes.most_common())


class _ByteCounter(TorchFunctionMode):
    """Charges each operation that makes a new tensor with its inputs and its result."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes: Counter[str] = Counter()
        self._parts: list[str] = []

    def follow(self, module: torch.nn.Module, part: str) -> None:
        module.register_forward_pre_hook(lambda *_: self._parts.append(part))
        module.register_forward_hook(lambda *_: self._parts.__delitem__(-1))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is scaled_dot_product_attention:  # a GPU's backends keep the queries' layout
            batch, heads, tokens, head_dim = args[0].shape
            return args[0].new_empty(batch, tokens, heads, head_dim).transpose(1, 2)
        result = func(*args, **kwargs or {})
        inputs = list(_tensors_in(args))
        is_new = isinstance(result, torch.Tensor) and result._base is None
        if is_new and func is not linear and not any(result is each for each in inputs):
            self.bytes[self._parts[-1]] += sum(each.nbytes for each in (*inputs, result))
        return result


def _tensors_in(args: Sequence[Any]) -> Iterator[torch.Tensor]:
    for arg in args:
        if isinstance(arg, torch.Tensor):
            yield arg
        elif isinstance(arg, list | tuple):
            yield from _tensors_in(arg)


def _linear_ms(rows: int) -> float:
    return sum(_peer_ms(case, CUBLAS) for case in LLAMA_LAYERS if case.m == rows)


def _peer_ms(case: Case, peer: str) -> float:
    return min(each.peer_ms[peer] for each in recorded().measurements if each.case == case)


def _moving_ms(size: int) -> float:
    return size / recorded().experiments["ceilings"]["memory TB/s"] / 1e9
