"""Every rung against transformers in float64."""

import copy

import pytest
import torch
import transformers

import llmspeed_lab as lab
from llmspeed_lab.engine.rungs import LADDER, fused
from llmspeed_lab.families.attention.kv_cache.case import CacheCase
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.planning.engine import footprint
from tests.engine.models import (
    ARCHITECTURES,
    LLAMA3,
    SIZES,
    error_ratios,
    logits_in,
    random_ids,
    random_model,
    small_model,
)

RUNGS = pytest.mark.parametrize("rung", LADDER, ids=lambda rung: rung.name)


def engine_for(model, device, rung=None, dtype=torch.float16, n_ctx=64, **options):
    if not (rung or LADDER[0]).runs_on(target_for(torch.device(device)), dtype):
        pytest.skip("needs a newer GPU")
    return lab.Engine(model, n_ctx, dtype=dtype, device=device, stage=rung, **options)


def assert_close(engine, model, ids, prefill):
    assert error_ratios(engine.logits(ids, prefill), model, ids, engine.dtype).max() <= 2


@RUNGS
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture(name, rung, device):
    model = small_model(name)
    assert_close(engine_for(model, device, rung), model, random_ids(24), prefill=20)


@RUNGS
def test_bfloat16_from_one_token(rung, device):
    model = small_model("qwen3")
    assert_close(engine_for(model, device, rung, torch.bfloat16), model, random_ids(5), prefill=1)


@RUNGS
def test_activations_that_a_later_layer_cancels_take_nothing_with_them(rung, device):
    """As at a real model's first token. At 16,384, float16 has steps of 16."""
    model, ids = copy.deepcopy(small_model("biased llama")), random_ids(24)
    for layer, huge in zip(model.model.layers, (16384, -16384), strict=True):
        layer.mlp.down_proj.weight.zero_()
        layer.mlp.down_proj.bias.fill_(huge)
    logits = engine_for(model, device, rung).logits(ids, 20)
    assert error_ratios(logits, model, ids, torch.float16).max() <= 0.01


@pytest.mark.parametrize("head_dim", [128, pytest.param(256, marks=pytest.mark.full)])
def test_wider_heads(head_dim, device):
    model = random_model("qwen3", **SIZES, head_dim=head_dim)
    assert_close(engine_for(model, device, n_ctx=200), model, random_ids(140), prefill=137)


def test_chunks_and_a_cache_that_outgrows_its_recordings(device, monkeypatch):
    monkeypatch.setattr(footprint, "CHUNKS", (100,))
    monkeypatch.setattr(fused, "SHORT_CACHE", 256)
    model = small_model()
    assert_close(engine_for(model, device, n_ctx=258), model, random_ids(258), prefill=254)


WINDOWED = {
    "mistral": {"sliding_window": 6},
    "qwen2": {"sliding_window": 6, "use_sliding_window": True, "max_window_layers": 1},
}


@RUNGS
@pytest.mark.parametrize("kind", WINDOWED)
def test_a_window_in_chunks_and_in_steps(kind, rung, device, monkeypatch):
    """The second chunk is of one token, and the shorter prompt meets the window as it decodes."""
    monkeypatch.setattr(footprint, "CHUNKS", (11,))
    model, ids = random_model(kind, **SIZES, **WINDOWED[kind]), random_ids(14)
    engine = engine_for(model, device, rung)
    assert_close(engine, model, ids, prefill=12)
    assert_close(engine, model, ids[:8], prefill=4)


def test_each_sequence_of_a_batch_has_its_own_window(device):
    model = random_model("mistral", **SIZES, **WINDOWED["mistral"])
    prompts = [random_ids(13), random_ids(4, seed=1)]
    answers = engine_for(model, device, batch=2).generate(prompts, 5)
    for prompt, answer in zip(prompts, answers, strict=True):
        exact = logits_in(torch.float64, model, prompt + answer)[len(prompt) - 1 : -1]
        assert (exact.amax(1) - exact[range(5), answer]).max() < 0.01  # the best, but for a tie


def test_a_t4(device, imitate):
    imitate(75)
    model = small_model()
    engine = lab.Engine(model, 64, device=device)
    assert engine.dtype == torch.float16
    assert_close(engine, model, random_ids(12), prefill=9)


def attend_through_fp8(module, q, k, v, *args, **kwargs):
    k, v = (CacheCase(*x.shape).pytorch(x) for x in (k, v))
    return transformers.AttentionInterface()["sdpa"](module, q, k, v, *args, **kwargs)


@RUNGS
def test_an_fp8_cache_costs_what_it_would_in_transformers(rung, device, monkeypatch):
    monkeypatch.setattr(footprint, "CHUNKS", (7,))
    model, ids = small_model("qwen2"), random_ids(14)
    transformers.AttentionInterface.register("through_fp8", attend_through_fp8)
    rounding = copy.deepcopy(model)
    rounding.config._attn_implementation = "through_fp8"
    exact, theirs = (logits_in(torch.float64, each, ids) for each in (model, rounding))
    ours = engine_for(model, device, rung, kv_type="fp8").logits(ids, 10).cpu()
    ratios = (ours - exact).norm(dim=1) / (theirs - exact).norm(dim=1)
    assert 0.5 < ratios.min() <= ratios.max() <= 2


@pytest.mark.parametrize("rung", [LADDER[0], LADDER[-1]], ids=lambda rung: rung.name)
def test_no_access_is_out_of_bounds_or_races(rung):
    engine = engine_for(small_model("qwen3"), "cpu", rung, n_ctx=8)
    assert lab.trace(engine.generate, random_ids(5), 3).result == engine.generate(random_ids(5), 3)


@pytest.mark.gpu
@RUNGS
def test_200_runs_give_the_same_bits(rung):
    engine, ids = engine_for(small_model("qwen3"), "cuda", rung), random_ids(12)
    first = engine.logits(ids, 6)
    assert all(torch.equal(engine.logits(ids, 6), first) for _ in range(200))


@pytest.mark.gpu
@pytest.mark.alone
def test_the_real_1b_shape_past_4096_positions():
    if torch.cuda.mem_get_info()[0] < 50 * 2**30:
        pytest.skip("needs 50 GiB, for the reference in float64")
    sizes = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192}
    sizes |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
    rope = LLAMA3 | {"rope_theta": 5e5, "factor": 32.0, "original_max_position_embeddings": 8192}
    model = random_model(
        "llama", "cuda", **sizes, rope_parameters=rope, max_position_embeddings=131072
    )
    ids = random_ids(4200, vocabulary=128256)
    for rung in LADDER:
        engine = engine_for(model, "cuda", rung, torch.bfloat16, n_ctx=4200)
        assert_close(engine, model, ids, prefill=4150)
        assert_close(engine, model, ids[:1050], prefill=1000)
        first = engine.logits(ids[:140], 128)
        assert all(torch.equal(engine.logits(ids[:140], 128), first) for _ in range(20))
