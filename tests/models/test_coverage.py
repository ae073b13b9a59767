"""A model that takes the lab's name calls its kernels or is refused, and no part is missed."""

import pytest
import torch
import transformers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import llmspeed_lab as lab
from tests.models.small import launches, pair, tokens

pytestmark = pytest.mark.filterwarnings("error:only some")

SMALL = dict(vocab_size=100, hidden_size=128, num_attention_heads=2, num_hidden_layers=1)
NEVER_CALL = {
    "deberta-v2": "own code, in DebertaV2Attention",
    "xlnet": "own code, in XLNetRelativeAttention",
    "openai-gpt": "own code, in Attention",
    "bloom": "own code, in BloomAttention",
    "data2vec-vision": "Attention.* would never call",  # picks a class by the name
    "mamba": "no layer that asks",
}


def build(kind, attention, **settings):
    lab.register_with_transformers()
    config = transformers.AutoConfig.for_model(kind, **settings or SMALL)
    if kind == "xlnet":
        config.d_head = 64
    return transformers.AutoModel.from_config(config, attn_implementation=attention).eval()


@pytest.mark.parametrize("kind", NEVER_CALL)
def test_a_model_that_would_never_call_is_refused(kind, tmp_path):
    model = build(kind, "eager")
    model.save_pretrained(tmp_path)
    for way_in in (
        lambda: build(kind, "llmspeed_lab"),
        lambda: type(model).from_pretrained(tmp_path, attn_implementation="llmspeed_lab"),
        lambda: model.set_attn_implementation("llmspeed_lab"),
        lambda: model.set_attn_implementation({"": "llmspeed_lab"}),
    ):
        with pytest.raises(lab.InputError, match=NEVER_CALL[kind]):
            way_in()
    assert model.config._attn_implementation == "eager"


def test_a_switch_that_misses_the_layers_is_refused():
    model, _ = pair()
    for layer in model.model.layers:  # as T5's have in some releases
        layer.self_attn.config = transformers.LlamaConfig(attn_implementation="eager")
    with pytest.raises(lab.InputError, match="does not pass this switch on"):
        model.set_attn_implementation("llmspeed_lab")
    assert model.config._attn_implementation == "eager"


def two_towers(text, attention):
    vision = dict(model_type="vit", image_size=16, patch_size=8, **SMALL)
    towers = dict(text_config=dict(model_type=text, **SMALL), vision_config=vision)
    return build("vision-text-dual-encoder", attention, **towers)


def test_a_part_that_stays_on_pytorch_is_named():
    with pytest.warns(UserWarning, match="that in DebertaV2Attention stays"):
        two_towers("deberta-v2", "llmspeed_lab")
    with pytest.warns(UserWarning, match="that in DebertaV2Attention stays"):
        two_towers("deberta-v2", "eager").set_attn_implementation("llmspeed_lab")


def test_a_choice_for_one_part_is_judged_by_that_part():
    two_towers("deberta-v2", {"vision_config": "llmspeed_lab"})
    with pytest.raises(lab.InputError, match="DebertaV2Model computes"):
        two_towers("deberta-v2", {"text_config": "llmspeed_lab"})


def test_a_part_needs_no_attention():
    model = two_towers("mamba", "llmspeed_lab")
    with launches() as seen:
        model.vision_model(torch.ones(1, 3, 16, 16))
    assert len(seen) == 1


def look_up(config):
    return ALL_ATTENTION_FUNCTIONS[config._attn_implementation]


def test_a_readers_own_model_may_look_it_up_in_a_function():
    class Own(transformers.PreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.post_init()

        def forward(self, x):
            return look_up(self.config)(self, x, x, x, None)

    lab.register_with_transformers()
    model = Own(transformers.PreTrainedConfig(attn_implementation="llmspeed_lab"))
    with launches() as seen:
        model(torch.ones(1, 1, 4, 64))
    assert len(seen) == 1


def test_a_switch_there_and_back():
    model, _ = pair()
    for attention, expected in {"llmspeed_lab": 2, "sdpa": 0}.items():
        model.set_attn_implementation(attention)
        with launches() as seen:
            model(tokens(1, 3))
        assert len(seen) == expected
