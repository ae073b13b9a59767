"""Masks beyond padding and a diagonal: windows, packed sequences, images, and any other runs."""

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from llmspeed_lab.models import masks
from llmspeed_lab.models.attention import attend
from tests.models.small import (
    SHAPE,
    assert_same,
    generated_logits,
    launches,
    padding,
    pair,
    tokens,
)
from tests.support import all_checked, normal

KEYS = 12
WINDOWED = {
    "mistral": dict(sliding_window=4),
    "gemma2": dict(sliding_window=4, attn_logit_softcapping=1.0),
    "gemma3_text": dict(sliding_window=4),
    "gpt_oss": dict(sliding_window=4, num_local_experts=4),
    "llama4_text": dict(attention_chunk_size=4, intermediate_size_mlp=64, num_local_experts=2),
}


@pytest.mark.parametrize(
    ("kind", "cache"),
    [*((kind, "dynamic") for kind in WINDOWED), ("mistral", "static"), ("gemma3_text", "static")],
)
def test_a_prompt_longer_than_the_window(kind, cache, device, monkeypatch):
    monkeypatch.setattr(masks, "_QUERIES_AT_ONCE", 4)
    stock, model = pair(kind, device, **WINDOWED[kind])
    ids, mask = tokens(2, 11, device), padding("11111111111", "00011111111", device=device)
    ours = generated_logits(model, ids, mask, cache_implementation=cache)
    assert_same(ours, generated_logits(stock, ids, mask))


def logits_and_gradients(model, real=slice(None), **inputs):
    with torch.enable_grad():
        result = model.train()(**inputs)
        gradients = torch.autograd.grad(result.loss, list(model.parameters()))
    names = (name for name, _ in model.named_parameters())
    return dict(zip(names, gradients, strict=True), logits=result.logits[real].detach())


def assert_same_in_training(ours, theirs):
    assert_same(ours, theirs)
    for name in (name for name in theirs if "self_attn" in name):  # the sinks' are small
        assert (ours[name] - theirs[name]).norm() <= 1e-4 * theirs[name].norm() + 1e-9, name


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "gemma3_text", "gpt_oss"])
def test_training_past_the_window_takes_one_launch_a_layer(kind, device):
    stock, model = pair(kind, device, **WINDOWED[kind])
    ids, mask = tokens(2, 11, device), padding("11111111111", "11111000000", device=device)
    inputs = dict(input_ids=ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100))
    with launches() as seen, torch.no_grad():
        model(**inputs)
    assert [launch.problem.q_len for launch in seen] == [11, 11]
    assert seen[0].problem.window == 4
    theirs, ours = (logits_and_gradients(each, mask.bool(), **inputs) for each in (stock, model))
    assert_same_in_training(ours, theirs)


def examples():
    return [{"input_ids": tokens(1, length)[0].tolist()} for length in (7, 1, 3, 10)]


def side_by_side(device):
    """The same examples, padded to one length."""
    rows = [torch.tensor(each["input_ids"], device=device) for each in examples()]
    labels = pad_sequence(rows, batch_first=True, padding_value=-100)
    real = labels >= 0
    return dict(real=real, input_ids=labels * real, attention_mask=real.long(), labels=labels)


def flattened(device, **options):
    batch = transformers.DataCollatorWithFlattening(**options)(examples())
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in batch.items()}


@pytest.mark.parametrize("with_offsets", [False, True])
@pytest.mark.parametrize("kind", ["llama", *WINDOWED])
def test_a_packed_training_batch(kind, with_offsets, device):
    stock, model = pair(kind, device, **WINDOWED.get(kind, {}))
    extras = dict(return_flash_attn_kwargs=with_offsets, return_seq_idx=with_offsets)
    ours = logits_and_gradients(model, 0, **flattened(device, **extras), use_cache=False)
    # In some releases of transformers, gpt-oss's own mask overlooks the packing. Offsets never do.
    # And in some, Llama 4's chunks count from the start of the row, so it has to be packed alike.
    is_apart = with_offsets and kind != "llama4_text"
    alike = side_by_side(device) if is_apart else flattened(device) | {"real": 0}
    theirs = logits_and_gradients(stock, **alike, use_cache=False)
    assert_same_in_training(ours, theirs)


@all_checked
@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_given_offsets_hold_where_transformers_would_miss_the_packing(kind, device):
    stock, model = pair(kind, device, **WINDOWED.get(kind, {}))
    batch = flattened(device, return_flash_attn_kwargs=True)
    apart = [stock(ids).logits for ids in batch["input_ids"].split([7, 1, 3, 10], dim=1)]
    ones = torch.ones_like(batch["input_ids"])
    assert_same(model(**batch, attention_mask=ones, use_cache=True).logits, torch.cat(apart, 1))


def test_prompt_lookup_past_a_window(device):
    stock, model = pair("mistral", device, sliding_window=8)
    ids = torch.tensor([[5, 6, 7, 5, 6, 7]], device=device)
    options = dict(steps=12, prompt_lookup_num_tokens=3, sequence_bias=[[[5], 5.0], [[6], 5.0]])
    lengths = []
    model.model.embed_tokens.register_forward_hook(lambda _, x, y: lengths.append(y.size(1)))
    assert_same(generated_logits(model, ids, **options), generated_logits(stock, ids, **options))
    assert max(lengths[3:]) > 1  # several queries at once, when the window is full


@pytest.mark.parametrize("window", [4, 64])
def test_gemma_3_with_an_image(window, device):
    vision = dict(hidden_size=128, num_attention_heads=2, intermediate_size=64, num_hidden_layers=1)
    vision |= dict(image_size=16, patch_size=4, vision_use_head=False)
    text = SHAPE | dict(sliding_window=window, layer_types=["sliding_attention", "full_attention"])
    image = dict(mm_tokens_per_image=4, image_token_index=2)
    stock, model = pair("gemma3", device, text_config=text, vision_config=vision, **image)
    for each in (stock, model):  # it starts as zeros, which would hide the image
        each.model.multi_modal_projector.mm_input_projection_weight.copy_(torch.eye(128))
    ids, mask = tokens(2, 10, device), padding("1111111111", "0011111111", device=device)
    ids[0, 1:5] = ids[1, 4:8] = 2
    pixels = normal(2, 3, 16, 16, dtype=torch.float32, device=device)
    inputs = dict(pixel_values=pixels, token_type_ids=(ids == 2).long())
    theirs, ours = (generated_logits(each, ids, mask, **inputs) for each in (stock, model))
    assert_same(ours, theirs)


@all_checked
def test_packed_sequences_take_one_launch(device):
    stock, model = pair(device=device, num_hidden_layers=1)
    inputs = dict(position_ids=padding("012012301", "010123456", device=device), use_cache=False)
    with launches() as seen:
        ours = model(tokens(2, 9, device), **inputs).logits
    assert [launch.problem.sequences for launch in seen] == [5]
    assert_same(ours, stock(tokens(2, 9, device), **inputs).logits)


def test_a_window_that_looks_both_ways(device):
    settings = dict(local_attention=4, cls_token_id=1, sep_token_id=2)
    models = pair("modernbert", device, transformers.AutoModel, **settings)
    ids, mask = tokens(2, 12, device), padding("1" * 12, "1" * 7 + "0" * 5, device=device)
    with launches() as seen:
        theirs, ours = (model(ids, mask).last_hidden_state[mask.bool()] for model in models)
    assert len(seen) == 2
    assert_same(ours, theirs)


def test_a_window_that_is_not_reached_takes_one_launch():
    _, model = pair("mistral", sliding_window=9, num_hidden_layers=1)
    with launches() as seen:
        model(tokens(3, 9), padding("111111111", "000111111", "111110000"))
    assert len(seen) == 1


@st.composite
def masks_of_runs(draw):
    """Each end of a run mostly stands still or moves on by one, as in real masks."""
    moves = st.lists(st.sampled_from([0, 0, 1, 1, 1, 3, -2]), min_size=18, max_size=18)
    starts, ends = (torch.tensor(draw(moves)).view(2, 1, 9, 1).cumsum(2) for _ in range(2))
    keys = torch.arange(KEYS)
    return (starts <= keys) & (keys < ends + draw(st.integers(0, 6)))


def results_and_gradients(attention, mask, dtype, device):
    torch.manual_seed(0)
    shapes = [(2, 2, mask.size(2), 64), *2 * [(2, 1, mask.size(3), 64)]]
    inputs = [torch.randn(shape).half().to(device, dtype).requires_grad_() for shape in shapes]
    with torch.enable_grad():
        out = attention(*inputs, mask.to(device))
        weights = torch.randn(out.shape).half().to(device, dtype)
        return [each.double().cpu() for each in (out, *torch.autograd.grad(out, inputs, weights))]


def on_the_lab(q, k, v, mask):
    return attend(torch.nn.Module(), q, k, v, mask)[0].transpose(1, 2)


def on_pytorch(q, k, v, mask):
    return scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


@given(mask=masks_of_runs())
def test_any_mask_of_runs_and_its_gradients(mask, device):
    ours = results_and_gradients(on_the_lab, mask, torch.float32, device)
    assert_same(ours, results_and_gradients(on_pytorch, mask, torch.float64, "cpu"))


@all_checked
@pytest.mark.parametrize("window", [1, 2, 33])
def test_a_window_in_16_bits(window, device):
    mask = torch.ones(1, 1, 67, 67, dtype=torch.bool).tril().triu(1 - window)
    ours = results_and_gradients(on_the_lab, mask, torch.float16, device)
    exact = results_and_gradients(on_pytorch, mask, torch.float64, "cpu")
    torch.testing.assert_close(ours, exact, rtol=2**-9, atol=2**-8)
