"""The weights of a checkpoint: which keys change their number, their bits, and their files."""

import json
import time
import zipfile

import pytest

import llmspeed_lab as lab
from llmspeed_lab.planning.sources.presets import PRESETS
from tests.planning.samples import GIB, LLAMA, without

# Of one layer of LLAMA.
ATTENTION, MLP, DOWN = 2 * 4096 * (4096 + 1024), 3 * 4096 * 14336, 4096 * 14336
TABLE = 128256 * 4096
MOE = PRESETS["qwen3-30b-a3b"]
EXPERTS = 128 * 3 * 2048 * 768  # of one of its layers
FP4 = {"weights": {"num_bits": 4, "type": "float", "group_size": 16}}
FP8 = {"weights": {"num_bits": 8, "type": "float"}}
NVFP4 = {"quant_algo": "NVFP4"}


def stored(config, **changes):
    plan = lab.plan_memory(config | changes, 4096)
    return plan.weights_bytes + plan.host_bytes


def llama_at(attention, mlp, output=16, embeddings=16):
    return (32 * (ATTENTION * attention + MLP * mlp) + TABLE * (output + embeddings)) / 8


def in_each_layer(name):
    return [name.format(index) for index in range(32)]


def test_experts_in_a_latent_space():
    config = dict(model_type="nemotron_h", hybrid_override_pattern="M*EE", num_hidden_layers=4)
    config |= dict(mamba_num_heads=128, mamba_head_dim=64, ssm_state_size=128, conv_kernel=4)
    config = LLAMA | config | dict(head_dim=128, n_routed_experts=512, moe_intermediate_size=2688)
    saved = 512 * 2 * 2688 * (4096 - 1024) - 2 * 4096 * 1024
    assert stored(config) - stored(config, moe_latent_size=1024) == 2 * saved * 2


@pytest.mark.parametrize(
    "change", [{"mlp_only_layers": [0, 47]}, {"moe_layers": [*range(2, 48)]}], ids=str
)
def test_layers_without_experts(change):
    assert stored(MOE) - stored(MOE, **change) == 2 * (EXPERTS - 3 * 2048 * 6144) * 2


def test_each_layer_may_have_heads_of_its_own():
    own = {"03": {"head_dim": 256}, "7": {"num_key_value_heads": 2}}
    plan = lab.plan_memory(LLAMA | {"per_layer_config": own}, 4096)
    assert plan.kv_cache_bytes == (30 + 2 + 1 / 4) * 4096 * 4096


def test_gpt2_is_in_fp32_though_its_config_does_not_say():
    config = dict(model_type="gpt2", n_embd=768, n_layer=12, n_head=12, vocab_size=50257)
    assert lab.plan_memory(config, 1024).weights_bytes == pytest.approx(4 * 124.44e6, rel=0.01)


SCHEMES = {
    "ignore": (
        {
            "config_groups": {"group_0": FP4 | {"targets": ["Linear"]}},
            "ignore": [
                *in_each_layer("model.language_model.layers.{}.self_attn*"),
                "lm_head",
                "model.vision_tower*",
                "model.layers.32*",
            ],
        },
        llama_at(16, 4.5),
    ),
    "a regex": (
        {"config_groups": {"group_0": FP4}, "ignore": [r"re:.*mlp\.(gate|up|down)_proj$"]},
        llama_at(4.5, 16),
    ),
    "modules_to_not_convert": (
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "gate"]},
        llama_at(16, 4.25),
    ),
    "exclude_modules": (
        NVFP4 | {"exclude_modules": ["model.layers.1.mlp.down_proj", "model.layers.2."]},
        llama_at(4.5, 4.5) + (DOWN + ATTENTION + MLP) * 11.5 / 8,
    ),
    "bitsandbytes": (
        {"load_in_4bit": True, "llm_int8_skip_modules": ["self_attn"]},
        llama_at(16, 4.25),
    ),
    "two groups": (
        {
            "config_groups": {
                "group_0": FP8 | {"targets": ["re:.*self_attn"]},
                "group_1": FP4 | {"targets": [*in_each_layer("model.layers.{}.mlp"), "lm_head"]},
            }
        },
        llama_at(8.25, 4.5, output=4.5),
    ),
    "a name before the class": (
        {"config_groups": {"a": FP8 | {"targets": ["mlp"]}, "b": FP4 | {"targets": ["Linear"]}}},
        llama_at(4.5, 8.25),
    ),
    "a group that leaves the rest": (
        {"config_groups": {"group_0": FP4 | {"targets": ["re:.*mlp"]}}},
        llama_at(16, 4.5),
    ),
    "quantized_layers": (
        {
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": dict.fromkeys(in_each_layer("model.layers.{}.mlp"), NVFP4),
        },
        llama_at(16, 4.5),
    ),
    "GPTQ": (
        {"quant_method": "gptq", "bits": 4, "lm_head": False, "dynamic": {"-:.*attn.*": {}}},
        llama_at(16, 4.25),
    ),
}


@pytest.mark.parametrize("name", SCHEMES)
def test_each_matrix_has_the_bits_that_the_quantisation_gives_it(name):
    scheme, expected = SCHEMES[name]
    assert stored(LLAMA, quantization_config=scheme) == pytest.approx(expected, abs=1)


def test_mlx_quantises_the_tables_too():
    wider = {name: {"bits": 8, "group_size": 64} for name in in_each_layer("model.layers.{}.mlp")}
    scheme = {"bits": 4, "group_size": 64} | wider
    assert stored(LLAMA, quantization=scheme) == pytest.approx(llama_at(4.5, 8.5, 4.5, 4.5), abs=1)


def test_experts_that_are_listed_one_by_one():
    names = (
        f"model.layers.{layer}.block_sparse_moe.experts.{expert}.w{matrix}"
        for layer in range(48)
        for expert in range(128)
        for matrix in (1, 2, 3)
    )
    scheme = {"quant_algo": "MIXED_PRECISION", "quantized_layers": dict.fromkeys(names, NVFP4)}
    saved = stored(MOE) - stored(MOE, quantization_config=scheme)
    assert saved == pytest.approx(48 * EXPERTS * 11.5 / 8, abs=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ignore": ["model.layers.0.odd_proj"]}, "ignore in the config is 'model.layers.0.odd"),
        ({"ignore": ["re:(.*)*x"]}, "ignore in the config is 're:"),
        ({"ignore": ["re:("]}, "ignore in the config is 're:"),
        ({"ignore": [7]}, "ignore in the config is 7"),
        ({"ignore": "lm_head"}, "must be a list"),
        ({"ignore": [f"m{number}" for number in range(10**5)]}, "at most 5,000"),
        ({"modules_in_block_to_quantize": [["mlp"]]}, "modules_in_block_to_quantize"),
        ({"quant_algo": "NEW"}, "quant_algo in the config is 'NEW'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_quantisation_that_is_not_understood_is_refused_by_name(change, message):
    config, start = LLAMA | {"quantization_config": NVFP4 | change}, time.process_time()
    with pytest.raises(lab.InputError, match=message):
        lab.plan_memory(config)
    assert time.process_time() - start < 1
    assert lab.plan_memory(config, weights="q6_k") == lab.plan_memory(LLAMA, weights="q6_k")


@pytest.mark.parametrize(
    "change",
    [
        {"add_cross_attention": True},
        {"index_head_dim": 128},
        {"kv_latent_dim": 512},
        {"moe_layer_freq": 2},
        {"num_shared_experts": 2},
        {"per_layer_config": {"3": {"intermediate_size": 1}}},
    ],
    ids=str,
)
def test_a_key_that_changes_a_size_unseen_is_refused_by_name(change):
    with pytest.raises(lab.InputError, match=next(iter(change))):
        lab.plan_memory(MOE | change)


@pytest.mark.parametrize("ending", [":q4_k_m", "\n:Q4_K_M\n", "\n```:q4_k_m"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_type_after_a_pasted_config(ending, indent):
    pasted = json.dumps(LLAMA, indent=indent)
    assert lab.plan_memory(pasted + ending) == lab.plan_memory(LLAMA, weights="q4_k_m")
    with pytest.raises(lab.InputError, match="type is 'q9'"):
        lab.plan_memory(f"{pasted}:q9")


@pytest.fixture
def folder(tmp_path):
    config = PRESETS["llama-3.2-3b"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def test_a_quantisation_in_a_file_of_its_own(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    scheme = {
        "producer": {"name": "modelopt"},
        "quantization": NVFP4 | {"exclude_modules": ["mlp"]},
    }
    (beside := tmp_path / "hf_quant_config.json").write_text(json.dumps(scheme))
    plan = lab.plan_memory(tmp_path)
    assert plan.weights_bytes + plan.host_bytes == pytest.approx(llama_at(4.5, 16), abs=1)

    beside.write_text(json.dumps(without(scheme, "quantization")))
    with pytest.raises(lab.InputError, match=beside.name):
        lab.plan_memory(tmp_path)


@pytest.mark.parametrize("downloaded", [10**3, 2 * 10**9])
def test_half_a_download_is_sized_by_its_header(folder, downloaded):
    size = 6_425_499_648
    header = json.dumps({"__metadata__": {}, "all": {"data_offsets": [0, size]}}).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(downloaded)
    plan = lab.plan_memory(folder, 512, 6)
    assert (plan.fits, plan.weights_bytes) == (False, 8 + len(header) + size)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_file_that_cannot_tell_its_size_is_not_believed(folder, name):
    estimate = lab.plan_memory(folder)
    with zipfile.ZipFile(folder / name, "w") as archive:
        archive.writestr("data.pkl", bytes(10**5))
    with (folder / name).open("r+b") as file:
        file.truncate(10**4)
    assert lab.plan_memory(folder) == estimate
    assert estimate.weights_bytes == pytest.approx(5.98 * GIB, rel=0.001)
