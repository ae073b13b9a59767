"""The forward pass, one launch an op. Prompts run through it, and so do the first rungs' steps."""

from collections.abc import Callable

from torch import Tensor

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.kernels.add_norm import add_norm
from llmspeed_lab.engine.kernels.embed import embed
from llmspeed_lab.engine.kernels.rope import rope_and_cache
from llmspeed_lab.engine.state import Batch, LayerCache, Tokens
from llmspeed_lab.engine.weights import Layer, Linear, Weights
from llmspeed_lab.families.attention import Fp8Cache, decode_attention
from llmspeed_lab.families.gemm import tensor_core_gemm
from llmspeed_lab.families.rows import swiglu
from llmspeed_lab.families.weights import QuantizedWeight, multiply_into

# From the new tokens' q, k and v, side by side, to their attention's result.
Attention = Callable[[Tensor, Layer, LayerCache], Tensor]


def hidden_states(
    weights: Weights, cache: tuple[LayerCache, ...], tokens: Tokens, attention: Attention
) -> Tensor:
    eps = weights.config.eps
    next_norms = [*(layer.attention_norm for layer in weights.layers[1:]), weights.norm]

    x, residual = add_norm(embed(weights, tokens.ids), None, weights.layers[0].attention_norm, eps)
    for layer, layer_cache, next_norm in zip(weights.layers, cache, next_norms, strict=True):
        x = attention(linear(x, layer.qkv), layer, layer_cache)
        x, residual = add_norm(linear(x, layer.out), residual, layer.mlp_norm, eps)
        x = swiglu(*linear(x, layer.gate_up).chunk(2, 1))
        x, residual = add_norm(linear(x, layer.down), residual, next_norm, eps)
    return x


def linear(x: Tensor, layer: Linear, out: Tensor | None = None) -> Tensor:
    if out is None:
        out = x.new_empty(len(x), layer.outputs)
    for weight, bias, own in layer.by_part(out):
        if isinstance(weight, QuantizedWeight):
            multiply_into(own, x, weight, bias)
        else:
            tensor_core_gemm(x, weight.t(), beta=float(bias is not None), c=bias, out=own)
    return out


def attend_to_cache(
    config: ModelConfig, batch: Batch, qkv: Tensor, layer: Layer, cache: LayerCache
) -> Tensor:
    """The `Attention` of a decoding step: one token of each sequence."""
    q, *new = rope_and_cache(qkv, config, layer, cache, batch.rope, batch.tokens)
    for stored, heads in zip(cache, new, strict=True):
        if isinstance(stored, Fp8Cache):
            stored.write(heads[:, :, None], batch.tokens.positions)
    scale, window = config.head_dim**-0.5, layer.window_within(batch.reach)
    return decode_attention(q[:, :, None], *cache, batch.lengths, scale, window=window).flatten(1)
