"""Small random models of each architecture, and transformers as the judge of their logits."""

import copy
import functools

import torch
import transformers

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
# They share most sizes, and so most builds.
SIZES = {
    "vocab_size": 203,
    "hidden_size": 128,
    "intermediate_size": 125,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "eos_token_id": None,
}
ARCHITECTURES = {
    "llama": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "biased llama": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    "mistral": (
        "mistral",
        {
            "num_key_value_heads": 2,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0},
        },
    ),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {"head_dim": 48}),
}


def random_model(kind, device="cpu", **fields):
    """Its weights are exact in both 16-bit types, with gains and biases that are not 1 and 0."""
    with torch.device(device):
        config = transformers.AutoConfig.for_model(kind, **fields)
        model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    generator = torch.Generator(device).manual_seed(0)
    for name, tensor in model.named_parameters():
        spread = tensor.shape[-1] ** -0.5 if tensor.ndim == 2 else 0.3
        tensor.normal_(float("norm" in name), spread, generator=generator)
        tensor.copy_(tensor.bfloat16().half())
    return model


@functools.cache
def small_model(name="llama"):
    kind, fields = ARCHITECTURES[name]
    return random_model(kind, **SIZES | copy.deepcopy(fields))


def random_ids(count, seed=0, vocabulary=SIZES["vocab_size"]):
    return torch.randint(
        vocabulary, (count,), generator=torch.Generator().manual_seed(seed)
    ).tolist()


def logits_in(dtype, model, ids):
    """As if it had been loaded in that dtype: `.to` would round RoPE's frequencies too."""
    model = copy.deepcopy(model)
    for tensor in model.parameters():
        tensor.data = tensor.data.to(dtype)
    return model(torch.tensor([ids], device=model.device), use_cache=False).logits[0].double()


def error_ratios(logits, model, ids, dtype):
    """For each position, our largest error over that of transformers in the same dtype."""
    exact = logits_in(torch.float64, model, ids)
    ours, theirs = logits.to(exact.device), logits_in(dtype, model, ids)
    return (ours - exact).abs().amax(1) / (theirs - exact).abs().amax(1)
