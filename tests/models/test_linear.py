"""A swapped linear layer is the same layer, on the lab's GEMM."""

import copy

import pytest
import torch
from torch.nn import Linear, Sequential

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.case import expected_gemm
from llmspeed_lab.jit.target import target_for
from tests.models.small import assert_same, generated_logits, launches, padding, pair, tokens
from tests.support import assert_right, normal


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("outer", [(), (3,), (2, 5), (0, 4)])
def test_a_layer_against_float64(outer, dtype, bias, device):
    layer = lab.swap_linear_layers(Linear(40, 24, bias, device, dtype))
    x = normal(*outer, 40, dtype=dtype, device=device)
    if dtype == torch.bfloat16 and target_for(x.device).arch < 80:
        with pytest.raises(lab.InputError, match="from sm_80"):
            layer(x)
        return
    with launches() as seen:
        out = layer(x)
    assert (out.shape, out.dtype) == ((*outer, 24), dtype)
    assert [each.tensor_cores for each in seen] == [dtype != torch.float32] * bool(x.numel())
    expected = expected_gemm(x.view(-1, 40), layer.weight.t(), beta=1, c=layer.bias)
    assert_right(out.view(-1, 24), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_weight_is_read_in_place(dtype):
    layer = lab.swap_linear_layers(Linear(256, 128, dtype=dtype))
    assert lab.peak_memory(layer, normal(1, 256, dtype=dtype)) < layer.weight.nbytes / 16


def test_autocast_takes_tensor_cores(device):
    layer, x = Linear(40, 24, device=device), normal(3, 40, dtype=torch.float32, device=device)
    with torch.autocast(device, torch.float16), launches() as seen:
        theirs, ours = layer(x), lab.swap_linear_layers(layer)(x)
    assert [each.tensor_cores for each in seen] == [True]
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=1e-3)


def test_a_whole_model_keeps_its_weights_ties_and_hooks(device):
    stock, model = pair("qwen2", device, tie_word_embeddings=True)
    before, hooked = model.state_dict(keep_vars=True), []
    model.lm_head.register_forward_hook(lambda *_: hooked.append(1))
    assert lab.swap_linear_layers(lab.swap_linear_layers(model)) is model

    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before)
    assert all(after[name] is before[name] for name in before)
    assert model.lm_head.weight is model.get_input_embeddings().weight

    ids, mask = tokens(2, 4, device), padding("1111", "0011", device=device)
    with launches() as seen:
        logits = generated_logits(copy.deepcopy(model), ids, mask, steps=2)
    assert (len(seen), len(hooked)) == (2 * (2 * (7 + 1) + 1), 2)
    assert_same(logits, generated_logits(stock, ids, mask, steps=2))


def test_quantised_weights_are_left_alone_and_named():
    class Quantised(Linear):
        pass

    model = Sequential(Linear(2, 2), Quantised(2, 6))
    model[1].weight = torch.nn.Parameter(model[1].weight.char(), requires_grad=False)
    with pytest.warns(UserWarning, match="75% of Sequential's matrix weights .* in Quantised$"):
        lab.swap_linear_layers(model)
    assert [type(layer).__name__ for layer in model] == ["LabLinear", "Quantised"]


def test_a_wrapped_forward_is_refused_before_anything_changes():
    model = Sequential(Linear(2, 2), Linear(2, 2))
    model[1].forward = model[1].forward
    with pytest.raises(lab.InputError, match="forward of 1 has been replaced"):
        lab.swap_linear_layers(model)
    assert {type(layer) for layer in model} == {Linear}


@pytest.mark.parametrize(
    ("model", "message"), [("gpt2", "model is a str"), (torch.nn.ReLU(), "no plain")]
)
def test_nothing_to_swap(model, message):
    with pytest.raises(lab.InputError, match=message):
        lab.swap_linear_layers(model)


def test_an_input_of_the_wrong_width():
    with pytest.raises(lab.InputError, match=r"shape \[2, 3\], but must end in 6"):
        lab.swap_linear_layers(Linear(6, 2))(torch.ones(2, 3))
