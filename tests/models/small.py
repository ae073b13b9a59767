"""Small random models of transformers, each on its own eager attention and on the lab's."""

import copy
from contextlib import contextmanager

import torch
import transformers

import llmspeed_lab as lab
from llmspeed_lab.core.observers import observing

VOCABULARY = 100
SHAPE = dict(
    vocab_size=VOCABULARY,
    hidden_size=128,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=1,
    head_dim=64,
    initializer_range=0.1,  # enough for a wrong mask to show
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=None,
)


def pair(kind="llama", device="cpu", auto=transformers.AutoModelForCausalLM, **settings):
    lab.register_with_transformers()
    models = []
    for attention in ("eager", "llmspeed_lab"):
        config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(SHAPE | settings))
        torch.manual_seed(0)
        models.append(auto.from_config(config, attn_implementation=attention).to(device).eval())
    return models


def tokens(batch, length, device="cpu"):
    generator = torch.Generator().manual_seed(length)
    return torch.randint(3, VOCABULARY, (batch, length), generator=generator).to(device)


def padding(*rows, device="cpu"):
    return torch.tensor([[int(digit) for digit in row] for row in rows], device=device)


def generated_logits(model, ids, mask=None, steps=3, **options):
    mask = torch.ones_like(ids) if mask is None else mask
    options |= dict(output_logits=True, return_dict_in_generate=True, disable_compile=True)
    result = model.generate(
        ids, attention_mask=mask, max_new_tokens=steps, do_sample=False, **options
    )
    return torch.stack(result.logits)


def with_cache(model, cache):
    """The argument that passes a cache, whose name differs between releases."""
    return {"cache" if "cache" in model(tokens(1, 1, model.device)) else "past_key_values": cache}


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@contextmanager
def launches():
    seen = []
    with observing(seen.append):
        yield seen
