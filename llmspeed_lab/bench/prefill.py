"""A prompt through a few layers of a Llama: the stock model, and the same on the lab's kernels."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend

from llmspeed_lab.core.case import Expected
from llmspeed_lab.core.registry import stage
from llmspeed_lab.errors import KernelError
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.tf32 import true_fp32
from llmspeed_lab.measure.timing import race
from llmspeed_lab.models.coverage import IMPLEMENTATION
from llmspeed_lab.models.linear import swap_linear_layers
from llmspeed_lab.models.registration import import_transformers, register_with_transformers

TOKENS, LAYERS = 4096, 4
LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
ATTENTION, GEMM, BOTH = "lab attention", "lab GEMM", "lab attention and GEMM"


def llama_prefill_ms(
    device: torch.device, tokens: int = TOKENS, shape: dict[str, int] = LLAMA_3_8B
) -> dict[str, float]:
    """4096 tokens through four layers of Llama 3.1 8B's shape. The stock model comes first."""
    has_bf16 = stage("gemm/mma").runs_on(target_for(device), torch.bfloat16)
    dtype = torch.bfloat16 if has_bf16 else torch.float16
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        stock = random_llama(shape, LAYERS, device, dtype)
        prompt = torch.randn(1, tokens, shape["hidden_size"], device=device, dtype=dtype)
        expected = _expected(stock, prompt)

    register_with_transformers()
    sdpa = _register_causal_sdpa()
    models = {
        f"stock ({_sdpa_backend(stock.config, prompt)})": _sharing_weights(stock, sdpa),
        ATTENTION: _sharing_weights(stock, IMPLEMENTATION),
        GEMM: swap_linear_layers(_sharing_weights(stock, sdpa)),
        BOTH: swap_linear_layers(_sharing_weights(stock, IMPLEMENTATION)),
    }
    calls = {name: functools.partial(_prefill, model) for name, model in models.items()}
    checks = {name: _check_of(name, expected) for name in models}
    # The weights are many times the size of L2, so no input has to rotate.
    timings = race(calls, (prompt,), checks=checks, cold=False)
    return {name: timing.ms for name, timing in timings.items()}


def random_llama(
    shape: dict[str, int], layers: int, device: torch.device, dtype: torch.dtype
) -> Any:
    """The layers alone: it takes embeddings, and returns hidden states."""
    transformers = import_transformers()
    config = transformers.LlamaConfig(
        **shape, num_hidden_layers=layers, vocab_size=8, max_position_embeddings=TOKENS
    )
    with device:
        model = transformers.AutoModel.from_config(config, dtype=dtype, attn_implementation="sdpa")
    return model.eval()


def _prefill(model: Any, prompt: torch.Tensor) -> torch.Tensor:
    hidden: torch.Tensor = model(inputs_embeds=prompt, use_cache=True).last_hidden_state
    return hidden


def _register_causal_sdpa() -> str:
    """The stock attention, called as in an eager prefill: with `is_causal`, and with no mask.

    Some versions of transformers spell the mask out inside a CUDA graph, which would slow SDPA
    severalfold. They make none for an implementation that has registered no mask function.
    """
    interface, name = import_transformers().AttentionInterface, "causal_only"
    interface.register(name, interface()["sdpa"])
    return name


def _sharing_weights(model: Any, attention: str) -> Any:
    twin = copy.deepcopy(model, memo={id(weight): weight for weight in model.parameters()})
    twin.set_attn_implementation(attention)
    return twin


def _expected(stock: Any, prompt: torch.Tensor) -> Expected:
    """The same weights in FP32. An element may be off by twice the stock model's largest error."""
    with true_fp32():
        exact = _prefill(copy.deepcopy(stock).float(), prompt.float()).double()
    stock_error = (_prefill(stock, prompt) - exact).abs().max()
    return Expected(exact, (2 * stock_error).expand_as(exact))


def _check_of(name: str, expected: Expected) -> Callable[[torch.Tensor], None]:
    def check(hidden: torch.Tensor) -> None:
        if not (verdict := judge(hidden, expected)):
            raise KernelError(
                f"the prefill on {name} is wrong, so its time means nothing: an element is off by "
                f"{verdict.worst_ratio:.3g} times its tolerance"
            )

    return check


def _sdpa_backend(config: Any, prompt: torch.Tensor) -> str:
    """The one that PyTorch picks for these layers."""
    q, k = (
        prompt.new_empty(1, heads, prompt.size(1), config.head_dim)
        for heads in (config.num_attention_heads, config.num_key_value_heads)
    )
    choice = torch._fused_sdp_choice(q, k, k, is_causal=True, enable_gqa=True)
    name = SDPBackend(choice).name.removesuffix("_ATTENTION").lower()
    return f"SDPA {name.replace('cudnn', 'cuDNN')}"
