import copy
import json

import pytest
import torch

import llmspeed_lab as lab
from tests.engine.models import SIZES, random_ids, random_model, small_model


def first_tokens(model):
    return lab.Engine(model, 16, dtype="fp16", device="cpu").logits(random_ids(3), 3)


@pytest.fixture
def folder(tmp_path):
    small_model().save_pretrained(tmp_path, max_shard_size="200KB")
    return tmp_path


def edit_config(folder, **fields):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_shards_and_a_single_file_give_the_models_own_logits(folder):
    assert len(list(folder.glob("*.safetensors"))) > 1
    small_model().save_pretrained(folder / "whole")
    own = first_tokens(small_model())
    assert torch.equal(first_tokens(folder), own)
    assert torch.equal(first_tokens(str(folder / "whole")), own)


def test_an_older_config_saved_by_a_windows_editor(folder):
    fields = json.loads((folder / "config.json").read_text())
    rope = fields.pop("rope_parameters")
    fields |= {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
    (folder / "config.json").write_text(json.dumps(fields, indent=1), "utf-8-sig", newline="\r\n")
    assert torch.equal(first_tokens(folder), first_tokens(small_model()))


def test_the_end_tokens_are_those_of_the_generation_config(folder):
    edit_config(folder, eos_token_id=5)
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    assert lab.Engine(folder, 16, device="cpu").end_tokens == {7, 9}
    (folder / "generation_config.json").unlink()
    assert lab.Engine(folder, 16, device="cpu").end_tokens == {5}


def test_the_model_and_the_engine_share_no_weights():
    model = random_model("llama", **SIZES).half()
    before, engine = copy.deepcopy(model.state_dict()), lab.Engine(model, 16, device="cpu")
    logits = engine.logits([1, 2], 2)
    assert all(torch.equal(before[name], now) for name, now in model.state_dict().items())
    for tensor in model.parameters():
        tensor.zero_()
    assert torch.equal(engine.logits([1, 2], 2), logits)


def test_a_head_that_differs_is_used_whatever_the_config_says():
    model = random_model("llama", **SIZES)
    own = first_tokens(model)
    model.config.tie_word_embeddings = True
    assert torch.equal(first_tokens(model), own)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"model_type": "gemma2"}, "gemma2"),
        ({"model_type": "made_up"}, "made_up"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "yarn"),
        ({"rope_parameters": {"rope_type": "default", "mrope_section": [1]}}, "mrope_section"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"sliding_window": 8}, "sliding_window is 8.*which layers.*n_ctx=8"),
        ({"model_type": "mistral", "sliding_window": 0}, "sliding_window is 0"),
        ({"hidden_size": 100}, "hidden_size"),
        ({"intermediate_size": 64}, r"gate_proj.weight has shape \[125, 128\]"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "model.layers.1.*would ignore"),
        ({"tie_word_embeddings": False}, "no tensor lm_head"),
        ({"vocab_size": "many"}, "vocab_size"),
    ],
)
def test_what_the_engine_would_get_wrong_is_refused_by_name(fields, message, folder):
    edit_config(folder, **fields)
    with pytest.raises(lab.InputError, match=message):
        lab.Engine(folder, 16, device="cpu")


def test_a_broken_download_is_named(folder):
    shard = min(folder.glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(lab.InputError, match=f"{shard.name}.*cut short"):
        lab.Engine(folder, device="cpu")
    shard.unlink()
    with pytest.raises(lab.InputError, match=f"has no {shard.name}"):
        lab.Engine(folder, device="cpu")


@pytest.mark.parametrize(
    "options",
    [
        {"n_ctx": 0},
        {"batch": 65},
        {"kv_type": "q8_0"},
        {"weights": "Q3_K"},
        {"dtype": torch.float32},
        {"device": "cuda:99"},
        {"device": "gpu"},
        {"stage": "gemm/tiled"},
        {"model": torch.nn.Linear(1, 1)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(lab.InputError, match=next(iter(options))):
        lab.Engine(**{"model": small_model(), "device": "cpu"} | options)


def test_a_path_that_is_not_there_is_not_sent_to_the_hub(tmp_path):
    with pytest.raises(lab.InputError, match="no file or folder is there"):
        lab.Engine(str(tmp_path / "missing"), device="cpu")
