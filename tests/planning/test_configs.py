"""Configs of each family, and the weights beside them."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.planning.sources.model_types import MODEL_TYPES
from llmspeed_lab.planning.sources.presets import PRESETS
from tests.planning.samples import LLAMA, MIB, without

TOKENS = 8192
TABLE = 128256 * 4096 * 2
SMALL = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_hidden_layers": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
}
ROW = 2 * (64 + 64) * 2  # SMALL's bytes for a token in a layer
MAMBA = {"mamba_d_conv": 4, "mamba_d_state": 16, "mamba_expand": 2}
SLIDING, FULL = "sliding_attention", "full_attention"
GEMMA_4 = {
    "model_type": "gemma4_text",
    "head_dim": 64,
    "sliding_window": 512,
    "layer_types": [SLIDING, SLIDING, SLIDING, FULL] * 2,
}

# What is added to SMALL, and the bytes of the cache at TOKENS.
FAMILIES = {
    "no type": ({}, 8 * TOKENS * ROW),
    "a class alone": ({"architectures": ["Qwen2ForCausalLM"]}, 8 * TOKENS * ROW),
    "ungrouped": ({"model_type": "llama", "num_key_value_heads": None}, 16 * TOKENS * ROW),
    "multi-query": ({"model_type": "gpt_bigcode", "multi_query": True}, 4 * TOKENS * ROW),
    "wide heads": ({"model_type": "qwen3", "head_dim": 128}, 16 * TOKENS * ROW),
    "narrow values": ({"head_dim": 96, "v_head_dim": 64}, 8 * TOKENS * 2 * 160 * 2),
    "heads per layer": ({"num_key_value_heads": [1, 2, 4, 0] * 2}, 7 * TOKENS * ROW),
    "OpenELM": (
        {
            "model_type": "openelm",
            "head_dim": 64,
            "num_key_value_heads": None,
            "num_kv_heads": [1] * 4 + [2] * 4,
            "ffn_multipliers": [0.5, 4.0] * 4,
        },
        6 * TOKENS * ROW,
    ),
    "Gemma 2": (
        {"model_type": "gemma2", "head_dim": 64, "sliding_window": 4096},
        4 * (TOKENS + 4608) * ROW,
    ),
    "a stated period": (
        {"model_type": "gemma3", "head_dim": 64, "sliding_window": 1, "sliding_window_pattern": 4},
        (2 * TOKENS + 6 * 768) * ROW,
    ),
    "listed windows": (
        {"model_type": "olmo3", "sliding_window": 128, "layer_types": [SLIDING] * 7 + [FULL]},
        (TOKENS + 7 * 768) * ROW,
    ),
    "a window past the context": (
        {"model_type": "llama4_text", "head_dim": 64, "attention_chunk_size": 8192},
        8 * TOKENS * ROW,
    ),
    "a window that is off": (
        {"model_type": "qwen2", "sliding_window": 128, "use_sliding_window": False},
        8 * TOKENS * ROW,
    ),
    "Gemma 4": (
        GEMMA_4 | {"global_head_dim": 128, "num_kv_shared_layers": 4},
        (2 * TOKENS + 3 * 1024) * ROW,
    ),
    "Gemma 4, by layer": (
        GEMMA_4 | {"per_layer_config": {"3": {"head_dim": 128, "num_key_value_heads": 1}}},
        (2 * TOKENS + 6 * 1024) * ROW,
    ),
    "Jamba": (
        MAMBA | {"model_type": "jamba", "attn_layer_period": 4, "attn_layer_offset": 2},
        2 * TOKENS * ROW,
    ),
    "Bamba": (MAMBA | {"model_type": "bamba", "attn_layer_indices": [1, 2, 7]}, 3 * TOKENS * ROW),
    "Granite": (
        MAMBA | {"model_type": "granitemoehybrid", "layer_types": ["mamba"] * 7 + ["attention"]},
        TOKENS * ROW,
    ),
    "Nemotron-H": (
        {
            "model_type": "nemotron_h",
            "hybrid_override_pattern": "M-M*-M-*",
            "attention_head_dim": 64,
            "mamba_num_heads": 8,
            "mamba_head_dim": 64,
            "ssm_state_size": 16,
            "conv_kernel": 4,
        },
        2 * TOKENS * ROW,
    ),
    "LFM2": ({"model_type": "lfm2", "conv_L_cache": 3, "full_attn_idxs": [2, 5]}, 2 * TOKENS * ROW),
    "Mamba": (MAMBA | {"model_type": "mamba"}, 0),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(family):
    more, expected = FAMILIES[family]
    assert lab.plan_memory(SMALL | more, TOKENS).kv_cache_bytes == expected


def test_a_window_has_room_for_each_sequence_and_one_step():
    plan = lab.plan_memory("gemma-3-12b", TOKENS, batch=3)
    assert plan.kv_cache_bytes == (8 * 3 * TOKENS + 40 * (3 * 1024 + 512)) * 8 * 512 * 2


def test_a_window_that_llama_cpp_ignores_is_noted():
    plan = lab.plan_memory(SMALL | {"model_type": "mistral", "sliding_window": 4096}, TOKENS)
    assert plan.kv_cache_bytes == 8 * TOKENS * ROW
    assert "keeps the whole context" in plan.notes[0]


def test_latent_attention():
    assert lab.plan_memory("deepseek-v3", TOKENS).kv_cache_bytes == 61 * TOKENS * (512 + 64) * 2


def test_a_state_is_for_each_sequence_however_long():
    config = SMALL | FAMILIES["Jamba"][0]
    expected = 6 * (3 * 512 + 512 * 16) * 4
    assert lab.plan_memory(config, 10).state_bytes == expected
    assert lab.plan_memory(config, TOKENS, batch=2).state_bytes == 2 * expected


def test_a_multimodal_config_leaves_out_its_defaults():
    text = dict(hidden_size=2560, intermediate_size=10240, num_hidden_layers=34)
    text |= dict(model_type="gemma3_text", sliding_window=1024)
    config = {"model_type": "gemma3", "text_config": text, "vision_config": SMALL}
    plan, preset = lab.plan_memory(config), lab.plan_memory("gemma-3-4b:bf16")
    assert (plan.kv_cache_bytes, plan.total_bytes) == (preset.kv_cache_bytes, preset.total_bytes)
    assert "Only the language model" in plan.notes[0]


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("llama-2-7b", 6.738),
        ("llama-3.3-70b", 70.554),
        ("mistral-7b", 7.248),
        ("qwen2.5-7b", 7.616),
        ("qwen3-32b", 32.762),
        ("qwen3-30b-a3b", 30.532),
        ("qwen3-next-80b", 79.674),
        ("gpt-oss-20b", 20.915),
        ("deepseek-v3", 671.026),
    ],
)
def test_weights_are_counted_as_transformers_counts_them(name, billions):
    plan = lab.plan_memory(PRESETS[name])
    assert (plan.weights_bytes + plan.host_bytes) / 2e9 == pytest.approx(billions, rel=0.001)
    assert plan.weights_estimated
    assert f"estimate: {plan.weights_basis}" in repr(plan)


def test_tied_embeddings_are_on_the_gpu_as_well():
    plan = lab.plan_memory(PRESETS["llama-3.2-3b"])
    assert plan.weights_bytes / 2e9 == pytest.approx(3.213, rel=0.001)
    assert plan.host_bytes == 128256 * 3072 * 2


@pytest.mark.parametrize(
    ("quantisation", "bits"),
    [
        ({"quant_method": "awq", "bits": 4}, 4.25),
        ({"quant_method": "fp8"}, 8.25),
        ({"quant_method": "bitsandbytes", "load_in_4bit": False, "load_in_8bit": True}, 8.25),
        ({"config_groups": {"group_0": {"weights": {"num_bits": 4}}}}, 4.25),
    ],
)
def test_a_quantised_checkpoint(quantisation, bits):
    layers = lab.plan_memory(LLAMA).weights_bytes - TABLE
    plan = lab.plan_memory(LLAMA | {"quantization_config": quantisation})
    assert plan.weights_bytes == layers * bits / 16 + TABLE


def test_a_folder_gives_the_size_of_its_weights(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    (tmp_path / "model.safetensors").write_text("a pointer that Git LFS left")
    assert lab.plan_memory(tmp_path).weights_estimated

    index = {"metadata": {"total_size": 15_000 * MIB}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    for source in (tmp_path, str(tmp_path), tmp_path / "config.json", f'"{tmp_path}"'):
        plan = lab.plan_memory(source)
        assert (plan.weights_bytes, plan.weights_estimated) == (15_000 * MIB - TABLE, False)
    requantised = lab.plan_memory(f"{tmp_path}:q6_k")
    assert requantised.weights_bytes == lab.plan_memory("llama-3.1-8b:q6_k").weights_bytes


@pytest.mark.parametrize(
    ("config", "message"),
    [
        *[
            (without(LLAMA, name), f"has no {name}")
            for name in without(SMALL, "num_key_value_heads")
        ],
        (without(LLAMA, "max_position_embeddings"), "give n_ctx"),
        (without(PRESETS["mistral-7b"], "num_key_value_heads"), "has no num_key_value_heads"),
        (without(PRESETS["qwen3-4b"], "head_dim"), "has no head_dim"),
        (without(PRESETS["gemma-3-4b"], "sliding_window"), "has no sliding_window"),
        (without(PRESETS["deepseek-v3"], "kv_lora_rank"), "has no kv_lora_rank"),
        (without(PRESETS["gemma-3-4b"], "model_type"), "has no model_type"),
        ({"text_config": without(PRESETS["qwen3-4b"], "head_dim")}, "no text_config.head_dim"),
        (SMALL | {"model_type": "jamba"}, "has no layer_types"),
        (LLAMA | {"model_type": "rwkv"}, "model_type in the config is 'rwkv'"),
        (LLAMA | {"layer_types": ["linear_attention"] * 32}, "is 'linear_attention'"),
        (LLAMA | {"num_key_value_heads": [8, 8]}, "each of the 32 layers"),
        (LLAMA | {"num_key_value_heads": 0}, "num_key_value_heads in the config"),
        (LLAMA | {"num_hidden_layers": 10**9}, "from 1 to 1,024"),
        (LLAMA | {"hidden_size": "large"}, "hidden_size in the config is 'large'"),
        (LLAMA | {"quantization_config": {"quant_method": "new"}}, "quant_method in the config"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_missing_or_unknown_is_named(config, message):
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(config)


CONFIGS = [*PRESETS.values(), *(SMALL | more for more, _ in FAMILIES.values())]
ODD_VALUES = [None, 0, -1, 1, 10**9, 2.5, float("inf"), True, "", "x", [], [[]], [0] * 8, {"a": 1}]


@settings(max_examples=400)
@given(config=st.sampled_from(CONFIGS), value=st.sampled_from(ODD_VALUES), data=st.data())
def test_an_odd_value_gives_a_plan_or_an_input_error(config, value, data):
    name = data.draw(st.sampled_from([*config, "text_config", "quantization_config"]))
    model_type = data.draw(st.sampled_from([config.get("model_type")] * 100 + [*MODEL_TYPES]))
    with contextlib.suppress(lab.InputError):
        plan = lab.plan_memory(config | {"model_type": model_type, name: value}, TOKENS)
        assert plan.kv_cache_bytes + plan.state_bytes > 0
