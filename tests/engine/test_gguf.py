import copy

import gguf
import numpy as np
import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.engine.config import from_transformers
from llmspeed_lab.engine.gguf import checkpoint
from tests.engine.gguf_files import converted, metadata_of, write
from tests.engine.models import LLAMA3, SIZES, error_ratios, random_ids, random_model

LINEAR = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
SMALL = SIZES | {"intermediate_size": 128}


def file_of(path, model, type_of=lambda name: "F16", keys=(), tensors=(), **options):
    metadata = metadata_of(from_transformers(model.config)) | dict(keys)
    named = {name: x for name, x in (converted(model, type_of) | dict(tensors)).items() if x}
    return write(path, model.config.model_type, metadata, named, **options)


def assert_runs_as(model, path, device, **options):
    engine, ids = lab.Engine(path, 16, dtype="fp16", device=device, **options), random_ids(9)
    assert error_ratios(engine.logits(ids, 6), model, ids, torch.float16).max() <= 2


def test_a_llama_3_with_mixed_blocks_and_a_tied_head(tmp_path, device):
    model = random_model("llama", **SMALL, rope_parameters=dict(LLAMA3), tie_word_embeddings=True)
    plain = LLAMA3["rope_theta"] ** -(torch.arange(0, 64, 2) / 64)
    divisors = {"rope_freqs.weight": ((plain / model.model.rotary_emb.inv_freq).numpy(), "F32")}

    def type_of(name):
        return "Q8_0" if "attn_v" in name else "Q4_0"

    assert_runs_as(model, file_of(tmp_path / "m.gguf", model, type_of, tensors=divisors), device)


@pytest.mark.parametrize(
    ("kind", "fields", "stored", "keys"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}, "BF16", {}),
        ("llama", {"rope_parameters": LINEAR}, "F16", {"rope.scale_linear": 4.0}),
        ("llama", {"rope_parameters": LINEAR}, "F16", {"rope.scaling.factor": 4.0}),
        ("llama", {}, "F16", {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}),
        ("qwen2", {}, "F32", {"attention.key_length": None, "expert_count": 0}),
        ("qwen3", {"head_dim": 48}, "Q4_0", {"attention.value_length": 48}),
    ],
)
def test_each_architecture(kind, fields, stored, keys, tmp_path, device):
    model = random_model(kind, **SMALL | copy.deepcopy(fields))
    assert_runs_as(model, file_of(tmp_path / "m.gguf", model, lambda _: stored, keys), device)


def test_a_mistrals_window(tmp_path, device):
    model = random_model("mistral", **SMALL, sliding_window=4)
    metadata = metadata_of(from_transformers(model.config)) | {"attention.sliding_window": 4}
    path = write(tmp_path / "m.gguf", "llama", metadata, converted(model, lambda _: "F16"))
    assert_runs_as(model, path, device)


def test_a_qwens_window_is_refused_for_want_of_its_layers(tmp_path):
    keys = {"attention.sliding_window": 16}
    path = file_of(tmp_path / "m.gguf", random_model("qwen2", **SMALL), keys=keys)
    assert lab.Engine(path, 16, device="cpu").n_ctx == 16
    with pytest.raises(lab.InputError, match=r"sliding_window is 16.*which layers.*n_ctx=16"):
        lab.Engine(path, 17, device="cpu")


@pytest.mark.full
def test_every_type_in_one_file(tmp_path, device):
    sizes = {"hidden_size": 256, "intermediate_size": 288, "num_attention_heads": 4}
    model = random_model("llama", **SIZES | sizes)
    types = {"attn_q": "Q4_K", "attn_k": "Q5_K", "attn_v": "Q6_K", "attn_output": "Q4_1"}
    types |= {"0.ffn_down": "Q5_0", "1.ffn_down": "Q5_1", "ffn_up": "BF16", "": "Q4_K"}

    def type_of(name):
        return next(kind for word, kind in types.items() if word in name)

    assert_runs_as(model, file_of(tmp_path / "m.gguf", model, type_of), device)


@pytest.fixture
def model():
    return random_model("llama", **SMALL)


def first_logits(source, **options):
    return lab.Engine(source, 16, dtype="fp16", device="cpu", **options).logits([5, 6, 7], 3)


def test_any_part_of_a_split_file_or_their_folder(model, tmp_path):
    file_of(tmp_path / "m.gguf", model, split_max_tensors=12, small_first_shard=True)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    for source in (parts[0], str(parts[2]), tmp_path):
        assert torch.equal(first_logits(source), first_logits(model))
    parts[1].unlink()
    with pytest.raises(lab.InputError, match=f"other part {parts[1].name}"):
        lab.Engine(parts[0])


def test_only_floats_are_quantised_as_they_load(model, tmp_path):
    floats = file_of(tmp_path / "sha256-as-ollama-names-it", model)
    assert torch.equal(first_logits(floats, weights="Q4_0"), first_logits(model, weights="Q4_0"))
    with pytest.raises(lab.InputError, match="quantised already"):
        lab.Engine(file_of(tmp_path / "m.gguf", model, lambda _: "Q8_0"), weights="Q4_0")


@pytest.mark.parametrize(("stored", "dtype"), [("F16", torch.float16), ("Q4_0", torch.bfloat16)])
def test_the_dtype_follows_the_file(stored, dtype, model, tmp_path):
    path = file_of(tmp_path / "m.gguf", model, lambda _: stored)
    assert lab.Engine(path, 16, device="cpu").dtype == dtype


@pytest.fixture
def nothing_loads(monkeypatch):
    monkeypatch.setattr(checkpoint, "load_weights", lambda *args: pytest.fail("it began to load"))


ONES = (np.ones(128, np.float32), "F32")


@pytest.mark.usefixtures("nothing_loads")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": {"rope.scaling.type": "yarn"}}, "llama.rope.scaling.type is 'yarn'"),
        ({"keys": {"rope.scaling.attn_factor": 1.5}}, "attn_factor"),
        ({"keys": {"rope.dimension_count": 32}}, "dimension_count"),
        ({"keys": {"attention.value_length": 32}}, "value_length"),
        ({"keys": {"attention.causal": False}}, "causal"),
        ({"keys": {"attention.sliding_window_pattern": 2}}, "sliding_window_pattern"),
        ({"keys": {"attention.head_count_kv": [1, 2]}}, "head_count_kv"),
        ({"keys": {"attention.layer_norm_rms_epsilon": None}}, "rms_epsilon"),
        ({"keys": {"expert_count": 8}}, "expert_count"),
        ({"keys": {"not_invented_yet": 2.0}}, "not_invented_yet"),
        ({"keys": {"feed_forward_length": 64}}, r"ffn_gate.weight has shape \[128, 128\]"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "no tensor blk.1.ffn_up"),
        ({"tensors": {"blk.1.attn_q.bias": ONES}}, "blk.1.attn_q.bias.*would ignore"),
        ({"tensors": {"rope_factors_long.weight": ONES}}, "rope_factors_long"),
        (
            {"tensors": {"blk.1.ffn_up.weight": (np.zeros((64, 110), np.uint8), "Q3_K")}},
            "blk.1.ffn_up.weight in .* is of type Q3_K",
        ),
        ({"endianess": gguf.GGUFEndian.BIG}, "big-endian"),
    ],
)
def test_what_the_engine_would_get_wrong_is_refused_by_name(change, message, model, tmp_path):
    with pytest.raises(lab.InputError, match=message):
        lab.Engine(file_of(tmp_path / "m.gguf", model, **change), 16)


@pytest.mark.usefixtures("nothing_loads")
def test_a_broken_download_says_so(model, tmp_path):
    whole = (path := file_of(tmp_path / "m.gguf", model)).read_bytes()
    for content, message in (
        (whole[:-1], "download was cut short"),
        (whole[:200], "unfinished download"),
        (b"version https://git-lfs.github.com/spec/v1", "does not begin as one"),
        (whole.replace(b"llama", b"gemma"), "'gemma', but must be one that the engine runs"),
    ):
        path.write_bytes(content)
        with pytest.raises(lab.InputError, match=message):
            lab.Engine(path)
