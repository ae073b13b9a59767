"""The rungs on quantised weights, against transformers on the same weights dequantised."""

import copy

import gguf
import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.engine.config import from_transformers
from llmspeed_lab.engine.decoder import Decoder
from llmspeed_lab.engine.rungs import LADDER
from llmspeed_lab.engine.weights import Blocks, load_weights
from llmspeed_lab.jit.target import target_for
from tests.engine.models import SIZES, error_ratios, random_ids, random_model
from tests.weights.blocks import random_blocks

# By a word in the tensor's name. Halves and thirds of one matrix differ, as in llama.cpp's mixes.
MIXED = {"v_proj": "Q8_0", "layers.1.mlp.up": "Q8_0", "proj": "Q4_0", "embed": "Q4_0"}


@pytest.mark.parametrize("rung", LADDER, ids=lambda rung: rung.name)
@pytest.mark.parametrize("head_dim", [64, 16])
def test_mixed_types_biases_and_a_tied_quantised_embedding(rung, head_dim, device):
    if not rung.runs_on(target_for(torch.device(device)), torch.float16):
        pytest.skip("needs a newer GPU")
    sizes = SIZES | {"intermediate_size": 128, "head_dim": head_dim}
    model = random_model("llama", **sizes, attention_bias=True, tie_word_embeddings=True)
    stored, types = copy.copy(model.state_dict()), {}
    in_gguf = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes["num_hidden_layers"])
    for seed, (name, tensor) in enumerate(model.named_parameters()):
        if tensor.ndim == 2:
            kind = next(kind for word, kind in MIXED.items() if word in name)
            data, exact = random_blocks(
                kind, *tensor.shape, 0.002 if kind == "Q8_0" else 0.03, seed
            )
            stored[name] = Blocks(data, kind)
            types[in_gguf.get_name(name, (".weight",))] = kind
            tensor.copy_(exact)

    config, ids = from_transformers(model.config), random_ids(9)
    weights = load_weights(
        config, lambda name, _: stored[name], torch.float16, torch.device(device), types=types
    )
    logits = Decoder(weights, rung, 16).logits(ids, 6)
    assert error_ratios(logits, model, ids, torch.float16).max() <= 2


def test_linear_layers_are_quantised_as_they_load(device):
    """Rows of 128 take the nearest type with shorter blocks."""
    model = random_model("llama", **SIZES | {"intermediate_size": 256})
    engine, ids = lab.Engine(model, 16, weights="q4_k", dtype="fp16", device=device), random_ids(7)
    for name, tensor in model.named_parameters():
        if tensor.ndim == 2 and "embed" not in name:
            kind = "Q4_K" if "down_proj" in name else "Q4_0"
            tensor.copy_(lab.quantize_weight(tensor.half().to(device), kind).dequantize())
    assert error_ratios(engine.logits(ids, 6), model, ids, torch.float16).max() <= 2
