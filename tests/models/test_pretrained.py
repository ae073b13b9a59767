"""The pretrained model of lesson 60."""

import pytest
import torch
import transformers

import llmspeed_lab as lab
from llmspeed_lab.models.sample import DEFAULT_MODEL
from tests.models.small import launches


@pytest.mark.slow
def test_the_same_greedy_tokens_in_fp32(device):
    """Downloads the model once, and fails if it cannot: a stand-in would prove less."""
    lab.register_with_transformers()
    tokenizer = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL, padding_side="left")
    prompts = ["The capital of France is", "A GPU is faster than a CPU at a matrix product because"]
    batch = tokenizer(prompts, padding=True, return_tensors="pt").to(device)
    assert not batch.attention_mask.all()

    def generate(attention):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            DEFAULT_MODEL, dtype=torch.float32, attn_implementation=attention
        )
        return model.to(device).generate(**batch, max_new_tokens=12, do_sample=False)

    with launches() as seen:
        ours = generate("llmspeed_lab")
    assert len(seen) == 30 * 12
    assert ours.tolist() == generate("sdpa").tolist()
    assert "Paris" in tokenizer.decode(ours[0])
