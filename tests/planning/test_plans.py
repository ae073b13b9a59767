"""The arithmetic, the verdict and the remedies."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.planning.footprint import RUNTIME_ALLOWANCE
from llmspeed_lab.planning.sources.presets import PRESETS
from tests.planning.samples import GIB, LLAMA, MIB, REPORT


@pytest.mark.parametrize("source", [(REPORT,), ("llama-3.1-8b:q6_k", 30016)], ids=["log", "preset"])
def test_the_report(source):
    plan = lab.plan_memory(*source, gpu_gib=8)
    assert plan.fits is False
    assert plan.kv_cache_bytes == 3752 * MIB
    assert plan.weights_bytes + plan.host_bytes == pytest.approx(6.14 * GIB, rel=0.001)
    assert plan.host_bytes == pytest.approx(411 * MIB, rel=0.001)
    assert "does not fit in 8 GiB" in repr(plan)
    assert "KV cache 3,752 MiB exact" in " ".join(repr(plan).split())
    assert 8192 < plan.max_context < 16384
    assert lab.plan_memory(source[0], plan.max_context, 8).fits


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 2048),
        ({"kv_type": "q8_0"}, 1024 * 34 / 32),
        ({"kv_type": "Q4_0"}, 1024 * 18 / 32),
        ({"kv_type": "f16/q8_0"}, 1024 + 512 * 34 / 32),
        ({"kv_type": "f32"}, 4096),
        ({"batch": 3}, 3 * 2048),
        ({"gpu_layers": 8}, 512),
        ({"gpu_layers": 0}, 0),
        ({"gpu_layers": 999}, 2048),
    ],
)
def test_the_cache_follows_the_settings(settings, expected):
    assert lab.plan_memory(LLAMA, 16384, **settings).kv_cache_bytes == expected * MIB


def test_what_leaves_the_gpu_is_on_the_host():
    plans = [lab.plan_memory("qwen3-next-80b", 4096, gpu_layers=count) for count in (0, 5, 48)]
    assert plans[0].weights_bytes == 0
    assert len({plan.total_bytes - plan.working_bytes + plan.host_bytes for plan in plans}) == 1


@pytest.mark.parametrize(
    ("n_ctx", "flash", "expected"), [(512, False, 258.5), (8192, False, 560), (8192, True, 258.5)]
)
def test_the_compute_buffer(n_ctx, flash, expected):
    """The first two are what CUDA builds log for this model."""
    plan = lab.plan_memory(LLAMA, n_ctx, flash_attention=flash)
    assert plan.working_bytes - RUNTIME_ALLOWANCE == expected * MIB


@given(
    name=st.sampled_from(list(PRESETS)),
    n_ctx=st.integers(1, 200_000),
    card=st.sampled_from([4, 8, 24, 80]),
    kv_type=st.sampled_from(["f16", "q8_0"]),
    batch=st.integers(1, 8),
    flash=st.booleans(),
)
def test_every_promise_is_kept(name, n_ctx, card, kv_type, batch, flash):
    assume(flash or kv_type == "f16")
    settings = dict(n_ctx=n_ctx, gpu_gib=card, kv_type=kv_type, batch=batch, flash_attention=flash)

    def fits(**changes):
        return lab.plan_memory(name, **settings | changes).fits

    plan = lab.plan_memory(name, **settings)
    parts = (plan.weights_bytes, plan.kv_cache_bytes, plan.state_bytes, plan.working_bytes)
    assert plan.total_bytes == sum(parts)
    assert plan.fits == (plan.total_bytes <= card * GIB)
    assert not fits(n_ctx=plan.max_context + 1)
    assert plan.max_context == 0 or fits(n_ctx=plan.max_context)
    assert plan.max_context % 256 == 0
    assert all(fits(**remedy.changes) for remedy in plan.remedies)
    assert not (plan.fits and plan.remedies)


def test_each_kind_of_remedy_is_offered():
    plan = lab.plan_memory("llama-3.1-8b:q5_k_m", 12288, 8, batch=2, flash_attention=False)
    changed = {name for remedy in plan.remedies for name in remedy.changes}
    assert changed == {"n_ctx", "flash_attention", "kv_type", "weights", "batch", "gpu_layers"}
    quantised = [remedy for remedy in plan.remedies if "kv_type" in remedy.changes]
    assert all(remedy.changes["flash_attention"] for remedy in quantised)


def test_when_nothing_helps_it_says_so():
    plan = lab.plan_memory("deepseek-v3", 4096, 4)
    assert (plan.max_context, plan.remedies) == (0, ())
    assert "No context fits" in repr(plan)


def test_without_a_card_there_is_no_verdict():
    plan = lab.plan_memory(LLAMA)
    assert (plan.fits, plan.max_context, plan.n_ctx) == (None, None, 131072)
    assert "gpu_gib" in repr(plan)


def test_the_local_card_is_the_default(monkeypatch):
    card = SimpleNamespace(total_memory=12 * GIB)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert lab.plan_memory(LLAMA, 4096) == lab.plan_memory(LLAMA, 4096, 12)


def test_a_context_past_the_training_is_noted():
    assert "trained for only 4,096" in repr(lab.plan_memory("llama-2-7b", 8192))


def test_a_card_by_its_name():
    assert lab.plan_memory(LLAMA, gpu="RTX 4090") == lab.plan_memory(LLAMA, gpu_gib=24)


def test_the_verdict_is_for_the_context_that_llama_cpp_makes():
    short, rounded = (lab.plan_memory(LLAMA, n_ctx, batch=4) for n_ctx in (4416, 4608))
    assert short.total_bytes == rounded.total_bytes
    assert short.kv_cache_bytes == 4 * 4416 * 2**17


def test_an_fp8_cache_is_as_large_as_the_labs_own():
    keys = lab.Fp8Cache(
        torch.empty(2, 8, 256, 128, dtype=torch.float8_e4m3fn), torch.empty(2, 8, 256, 2)
    )
    fp8, f16 = (lab.plan_memory(LLAMA, 256, batch=2, kv_type=each) for each in ("fp8", "f16"))
    assert fp8.kv_cache_bytes == 32 * 2 * keys.nbytes
    assert fp8.working_bytes == f16.working_bytes  # it is read as it is


def test_keys_alone_may_be_quantised_without_flash_attention():
    plan = lab.plan_memory(LLAMA, 16384, kv_type="q8_0/f16", flash_attention=False)
    assert plan.kv_cache_bytes == (544 + 1024) * MIB


@pytest.mark.parametrize(
    "source", [LLAMA, "llama-3.1-8b:q8_0", REPORT], ids=["config", "preset", "log"]
)
def test_any_source_in_another_type_of_weights(source):
    plan = lab.plan_memory(source, weights="Q4_K_M")
    assert (plan.weights_bytes + plan.host_bytes) / MIB == pytest.approx(4685.30, rel=0.002)
    assert plan.weights_estimated
    assert plan.model.endswith(":q4_k_m")
    assert plan.model.count(":") == 1


@pytest.mark.parametrize(("card", "weights"), [(12, "q8_0"), (8, "q6_k"), (6, "q4_k_m")])
def test_the_finest_weights_that_fit_are_a_remedy(card, weights):
    assert {"weights": weights} in [r.changes for r in lab.plan_memory(LLAMA, 4096, card).remedies]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_ctx": 0}, "n_ctx is 0"),
        ({"n_ctx": 1.5}, "n_ctx is 1.5"),
        ({"n_ctx": True}, "n_ctx is True"),
        ({"n_ctx": 10**5000}, "more than 30 digits"),
        ({"gpu_gib": 0}, "gpu_gib is 0"),
        ({"gpu_gib": float("nan")}, "gpu_gib is nan"),
        ({"gpu_gib": "8"}, "gpu_gib is '8'"),
        ({"kv_type": "q7"}, "must be one of f32, f16"),
        ({"batch": -1}, "batch is -1"),
        ({"gpu_layers": -1}, "gpu_layers is -1"),
        ({"flash_attention": "off"}, "True or False"),
        ({"model": 8}, "model is a int"),
        ({"model": ""}, "the presets are"),
        ({"model": "llama-9"}, "the presets are"),
        ({"model": "llama-3.1-8b:q9"}, "type is 'q9'"),
        ({"model": "gone/model.gguf"}, "there is no file"),
        ({"model": LLAMA | {"head_dim": 80}, "kv_type": "q8_0"}, "are 80 wide"),
        ({"model": LLAMA | {"head_dim": 96}, "kv_type": "fp8"}, "are 96 wide"),
        ({"model": "deepseek-v3", "kv_type": "fp8"}, "are 576 wide"),
        ({"kv_type": "q8_0", "flash_attention": False}, "need flash attention"),
        ({"kv_type": "f16/q4_0", "model": REPORT}, "need flash attention"),
        ({"weights": "q9"}, "type is 'q9'"),
        ({"gpu": "RTX 9090"}, "gpu is 'RTX 9090'"),
        ({"gpu": "T4", "gpu_gib": 8}, "leave one out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(arguments, message):
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(**{"model": LLAMA} | arguments)
