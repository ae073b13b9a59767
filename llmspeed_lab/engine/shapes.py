"""Real models' shapes with random weights: speed does not depend on what the weights are."""

import weakref

import torch

from llmspeed_lab.engine.config import ModelConfig, RopeScaling
from llmspeed_lab.engine.weights import Reader, Weights, load_weights

_QKV = frozenset({"qkv"})

# Vocabulary, hidden, intermediate, layers, heads, KV heads and a head's width.
SHAPES = {
    "tiny": ModelConfig(512, 128, 256, 2, 2, 1, 64),
    "qwen2.5-0.5b": ModelConfig(
        151936, 896, 4864, 24, 14, 2, 64, 1e-6, 1e6, tied=True, biased=_QKV
    ),
    "qwen3-0.6b": ModelConfig(
        151936, 1024, 3072, 28, 16, 8, 128, 1e-6, 1e6, tied=True, head_norms=True
    ),
    "llama-3.2-1b": ModelConfig(
        128256, 2048, 8192, 16, 32, 8, 64, 1e-5, 5e5, RopeScaling(32, 1, 4, 8192), tied=True
    ),
    "qwen3-4b": ModelConfig(
        151936, 2560, 9728, 36, 32, 8, 128, 1e-6, 1e6, tied=True, head_norms=True
    ),
    "mistral-7b": ModelConfig(32768, 4096, 14336, 32, 32, 8, 128, 1e-5, 1e6),
    "qwen2.5-7b": ModelConfig(152064, 3584, 18944, 28, 28, 4, 128, 1e-6, 1e6, biased=_QKV),
    "llama-3-8b": ModelConfig(128256, 4096, 14336, 32, 32, 8, 128, 1e-5, 5e5),
}

_in_use: weakref.WeakValueDictionary[object, Weights] = weakref.WeakValueDictionary()
_DRAWN_ON_CPU_BYTES = 2**24  # so that a small model is the same on every device


def random_weights(
    config: ModelConfig, dtype: torch.dtype, device: torch.device, quantized_to: str | None = None
) -> Weights:
    """Always the same values, in one copy for all who use them at a time."""
    if (weights := _in_use.get(key := (config, dtype, device, quantized_to))) is None:
        source = device if config.weights_bytes > _DRAWN_ON_CPU_BYTES else torch.device("cpu")
        read = random_tensors(source)
        weights = _in_use[key] = load_weights(config, read, dtype, device, quantized_to)
    return weights


def random_tensors(device: torch.device, seed: int = 0) -> Reader:
    """Matrices that keep a row's size, and gains and biases that are not 1 and 0."""
    generator = torch.Generator(device).manual_seed(seed)

    def read(name: str, shape: tuple[int, ...]) -> torch.Tensor:
        values = torch.empty(shape, dtype=torch.bfloat16, device=device)
        if len(shape) == 2:
            return values.normal_(0, shape[1] ** -0.5, generator=generator)
        return values.normal_(0 if name.endswith("bias") else 1, 0.2, generator=generator)

    return read
