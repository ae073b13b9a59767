"""On the lab's attention a model computes what it does on its own, or raises."""

import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch.overrides import TorchFunctionMode

import llmspeed_lab as lab
from llmspeed_lab.families.attention import flash
from llmspeed_lab.models import masks
from llmspeed_lab.models.attention import attend
from tests.models.small import (
    assert_same,
    generated_logits,
    launches,
    padding,
    pair,
    tokens,
    with_cache,
)
from tests.support import normal, output_of, start_python

LATENT = dict(  # keys of 64, and values of another width
    qk_nope_head_dim=48, qk_rope_head_dim=16, head_dim=16, num_key_value_heads=2, q_lora_rank=32
)
ARCHITECTURES = {
    "llama": {},
    "mistral": {},  # a window that is never reached
    "qwen2": {},  # biases
    "qwen3": {},
    "gemma2": dict(attn_logit_softcapping=1.0),
    "gemma3_text": {},  # a scale of its own, and layers with and without a window
    "phi3": {},
    "gpt2": dict(num_key_value_heads=2),
    "gpt_neox": dict(num_key_value_heads=2),
    "mixtral": {},
    "gpt_oss": dict(num_local_experts=4),  # sinks
    "deepseek_v3": LATENT | dict(v_head_dim=32),
    "deepseek_v2": LATENT | dict(v_head_dim=80, first_k_dense_replace=2),
}
OFFSETS = torch.tensor([0, 3, 6])
PACKED = dict(cu_seq_lens_q=OFFSETS, cu_seq_lens_k=OFFSETS)
each_cache = pytest.mark.parametrize("cache", ["dynamic", "static"])


@each_cache
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_left_padded_batch_generates_the_same(kind, cache, device):
    stock, ours = pair(kind, device, **ARCHITECTURES[kind])
    ids, mask = tokens(3, 7, device), padding("1111111", "0001111", "0000001", device=device)
    with launches() as seen:
        logits = generated_logits(ours, ids, mask, cache_implementation=cache)
    assert [launch.problem.q_len for launch in seen] == [7, 7, 1, 1, 1, 1]
    assert_same(logits, generated_logits(stock, ids, mask))


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("rows", [None, ("11100", "11111"), ("01110", "00000"), ("00111", "10000")])
def test_any_padding_at_the_ends(rows, use_cache, device):
    ids, mask = tokens(2, 5, device), rows and padding(*rows, device=device)
    theirs, ours = (m(ids, mask, use_cache=use_cache).logits for m in pair(device=device))
    real = slice(None) if mask is None else mask.bool()
    assert ours.isfinite().all()
    assert_same(ours[real], theirs[real])


@each_cache
@pytest.mark.parametrize("padded", [False, True])
def test_a_prompt_in_chunks(cache, padded, device):
    stock, model = pair(device=device)
    ids, mask = tokens(2, 70, device), torch.ones(2, 70, dtype=torch.long, device=device)
    mask[0, :5] = not padded  # all of its first chunk
    caches = {
        "dynamic": transformers.DynamicCache(),
        "static": transformers.StaticCache(config=model.config, max_cache_len=80),
    }
    continuing = with_cache(model, caches[cache])
    chunks = [
        model(ids[:, start:stop], mask[:, :stop] if padded else None, **continuing).logits
        for start, stop in [(0, 3), (3, 40), (40, 41), (41, 70)]
    ]
    assert_same(torch.cat(chunks, 1)[mask.bool()], stock(ids, mask).logits[mask.bool()])


def test_beam_search(device):
    ids, mask = tokens(2, 4, device), padding("1111", "0011", device=device)
    theirs, ours = (generated_logits(m, ids, mask, num_beams=2) for m in pair(device=device))
    assert_same(ours, theirs)


@each_cache
def test_decoding_past_a_window_sees_only_the_window(cache, device):
    stock, model = pair("mistral", device, sliding_window=4)
    ids, mask = tokens(2, 4, device), padding("1111", "0011", device=device)
    ours = generated_logits(model, ids, mask, steps=5, cache_implementation=cache)
    assert_same(ours, generated_logits(stock, ids, mask, steps=5))


def test_an_image_encoder_has_no_mask(device):
    image = normal(2, 3, 32, 32, dtype=torch.float32, device=device)
    models = pair("vit", device, transformers.AutoModel, image_size=32, patch_size=8)
    with launches() as seen:
        theirs, ours = (model(image).last_hidden_state for model in models)
    assert len(seen) == 2
    assert_same(ours, theirs)


def test_an_encoder_and_cross_attention(device):
    sizes = dict(encoder_layers=1, decoder_layers=1, decoder_attention_heads=2)
    models = pair("bart", device, transformers.AutoModel, num_hidden_layers=1, **sizes)
    ids, mask = tokens(2, 6, device), padding("111111", "111000", device=device)
    with launches() as seen:
        theirs, ours = (m(ids, mask, ids[:, :4]).last_hidden_state for m in models)
    assert len(seen) == 3
    assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_only_16_bits_decode_on_the_decode_kernel(dtype, device, monkeypatch):
    stock, model = pair(device=device)
    ids, mask = tokens(2, 9, device), padding("111111111", "000111111", device=device)
    exact = stock(ids, mask).logits[:, -1]
    decoded, run_decode = [], flash.run_decode
    monkeypatch.setattr(flash, "run_decode", lambda *args: decoded.append(1) or run_decode(*args))

    def error_of(model):
        continuing = with_cache(model.to(dtype), transformers.DynamicCache())
        model(ids[:, :-1], mask[:, :-1], **continuing)
        decoded.clear()
        return (model(ids[:, -1:], mask, **continuing).logits[:, -1] - exact).abs().max()

    assert 2 * error_of(stock) + 1e-4 >= error_of(model)
    assert len(decoded) == (2 if dtype == torch.float16 else 0)


class Waits(TorchFunctionMode):
    """Counts the calls that bring a tensor's values to the host."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += func.__name__ in ("item", "tolist", "equal", "__bool__", "__int__", "nonzero")
        return func(*args, **kwargs or {})


def test_no_layer_waits_for_the_device():
    counts = []
    for layers in (1, 3):
        _, model = pair(num_hidden_layers=layers)
        with Waits() as waits:
            model(tokens(2, 5), padding("11111", "00111"))
        counts.append(waits.count)
    assert 0 < counts[0] == counts[1] <= 2


@pytest.mark.parametrize(
    ("message", "kind", "settings", "arguments"),
    [
        ("has a hole", "llama", {}, dict(attention_mask=padding("110111"))),
        ("need both", "llama", {}, dict(cu_seq_lens_q=OFFSETS)),
        ("has padding", "llama", {}, PACKED | dict(attention_mask=padding("011111"))),
        ("attention weights", "llama", {}, dict(output_attentions=True)),
        ("attention weights", "gpt2", {}, dict(output_attentions=True)),
        ("adds a bias", "llama", {}, dict(attention_mask=torch.ones(1, 1, 6, 6))),
        ("all heads share", "llama", {}, dict(attention_mask=torch.zeros(1, 2, 6, 6))),
        ("lie between", "llama", {}, dict(attention_mask=padding("110111").bool()[None, None])),
        ("has a hole", "mistral", dict(sliding_window=3), dict(attention_mask=padding("101111"))),
        ("head_mask", "gpt2", {}, dict(head_mask=torch.ones(2, 2))),
        ("position_bias", "llama", {}, dict(position_bias=torch.ones(1, 2, 6, 6))),
        ("next_year asks .* unknown", "llama", {}, dict(next_year=0.5)),
    ],
)
def test_what_the_kernels_lack_raises(message, kind, settings, arguments):
    _, model = pair(kind, **settings)
    with pytest.raises(lab.InputError, match=message):
        model(tokens(1, 6), **arguments)


def test_a_scale_for_each_layer_is_used():
    stock, model = pair("gpt2", scale_attn_by_inverse_layer_idx=True)
    assert_same(model(tokens(1, 6)).logits, stock(tokens(1, 6)).logits)


def test_dropout_raises_only_in_training():
    stock, model = pair(attention_dropout=0.1)
    assert_same(model(tokens(1, 6)).logits, stock(tokens(1, 6)).logits)
    with pytest.raises(lab.InputError, match=r"dropout is 0\.1"):
        model.train()(tokens(1, 6))


def test_generating_after_right_padding_says_to_pad_on_the_left():
    with pytest.raises(lab.InputError, match='padding_side="left"'):
        generated_logits(pair()[1], tokens(2, 4), padding("1111", "1100"))


def test_a_refused_mask_leaves_the_cache_as_it_was():
    (_, model), cache = pair(), transformers.DynamicCache()
    model(tokens(1, 3), **with_cache(model, cache))
    with pytest.raises(lab.InputError, match="hole"):
        model(tokens(1, 2), padding("10111"), **with_cache(model, cache))
    assert [cache.get_seq_length(layer) for layer in range(2)] == [3, 3]


@pytest.mark.parametrize(
    "use", [lambda m: torch.ones(1) + m, lambda m: m[:, :1], lambda m: m.to(torch.bool)]
)
def test_a_model_cannot_take_the_mask_for_a_tensor(use):
    with pytest.raises(lab.InputError, match="mask itself"):
        use(masks.VisibleKeys((1, 1)))


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("sliding_window is 4", dict(sliding_window=4, is_causal=False)),
        ("where 2 causal queries stand", {}),
        ("the mask is for", dict(attention_mask=masks.VisibleKeys((2, 2)))),
    ],
)
def test_a_layer_that_has_no_mask_of_its_own(message, arguments):
    keys = normal(1, 1, 5, 64)
    with pytest.raises(lab.InputError, match=message):
        attend(torch.nn.Module(), keys[:, :, :2], keys, keys, **arguments)


@pytest.mark.parametrize(
    ("module", "message"),
    [(None, "needs Hugging Face"), (SimpleNamespace(__version__="5.14.1"), "too old")],
)
def test_without_transformers_it_says_what_to_install(module, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", module)
    with pytest.raises(lab.LabError, match=f'{message}.*pip install "transformers>='):
        lab.register_with_transformers()


@pytest.mark.slow
def test_the_package_and_the_swap_do_not_import_transformers():
    code = (
        "import sys, torch, llmspeed_lab as lab; lab.swap_linear_layers(torch.nn.Linear(1, 1)); "
        "from llmspeed_lab.widgets.pictures import all_pictures; all_pictures(); "
        "print('transformers' in sys.modules)"
    )
    assert output_of(start_python(code)) == "False"
