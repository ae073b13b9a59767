import math

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.case import Expected
from llmspeed_lab.families.weights import (
    BLOCKS,
    MMA,
    TYPES,
    WGMMA,
    expected_linear,
    multiply_into,
    ops,
)
from llmspeed_lab.measure.accuracy import judge
from tests.support import assert_repeatable, assert_right, checked, laid_out, normal
from tests.weights.blocks import random_weight

STAGES = pytest.mark.parametrize("stage", [BLOCKS, MMA, WGMMA], ids=lambda stage: stage.name)


def check(fn, m, n, k, device, kind="Q4_0", dtype=torch.float16):
    x, w = normal(m, k, dtype=dtype, device=device), random_weight(kind, n, k, device)
    assert_right(checked(fn, x, w), expected_linear(x, w))


@STAGES
@pytest.mark.parametrize("kind", TYPES)
def test_every_type(stage, kind, device):
    check(stage, 3, 37, 768, device, kind)


@STAGES
def test_bfloat16(stage, device):
    check(stage, 1, 20, 512, device, "Q4_K", torch.bfloat16)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 32), (2, 9, 96), (5, 33, 1184), (17, 20, 160), (70, 9, 64)]
)
def test_any_shape(m, n, k, device):
    check(lab.quantized_linear, m, n, k, device)


@STAGES
def test_a_row_longer_than_a_block_of_threads(stage, device):
    check(stage, 1, 3, 18944, device)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["Q4_K", "Q6_K", "Q8_0"])
@pytest.mark.parametrize("m", [1, 2, 7, 16, 64, 150, 1000])
def test_a_real_layer(kind, m):
    check(lab.quantized_linear, m, 4100, 14336, "cuda", kind)


@pytest.mark.parametrize("m", [1, 5, 9])
def test_a_bias_and_a_slice_of_a_float32_result(m, device, monkeypatch):
    monkeypatch.setattr(ops, "MANY_TOKENS", 8)
    monkeypatch.setattr(ops, "MOST_UNPACKED_BYTES", 20000)
    x, w = normal(m, 64, device=device), random_weight("Q4_0", 300, 64, device)
    bias, out = normal(300, device=device), torch.full((m, 303), math.nan, device=device)
    multiply_into(out[:, 3:], x, w, bias)
    exact, slack = expected_linear(x, w)
    assert_right(out[:, 3:], Expected(exact + bias, slack + 1e-6))
    assert out[:, :3].isnan().all()


def test_a_t4(device, imitate):
    imitate(75)
    for dtype in (torch.float16, torch.bfloat16):
        check(lab.quantized_linear, 5, 20, 96, device, dtype=dtype)


def test_leading_dimensions_strides_and_empty_tensors(device):
    w, x = random_weight("Q4_0", 9, 96, device), normal(6, 96, device=device)
    plain = lab.quantized_linear(x, w)
    for layout in ("offset", "stepped"):
        assert torch.equal(
            lab.quantized_linear(laid_out(x.view(2, 3, 96), layout), w).flatten(0, 1), plain
        )
    assert lab.quantized_linear(x[0], w).shape == (9,)
    assert lab.quantized_linear(x[:0], w).shape == (0, 9)


@STAGES
def test_outliers_zeros_and_nan_stay_in_their_own_rows(stage, device):
    w, x = random_weight("Q4_0", 20, 768, device), normal(3, 768, device=device)
    x[0, ::100], x[1], x[2, 5] = 3000, 0, math.nan
    result = stage(x, w)
    assert_right(result[:2], expected_linear(x[:2], w))
    assert result[1].eq(0).all()
    assert result[2].isnan().all()


def test_the_tolerance_notices_one_wrong_code():
    w, x = random_weight("Q4_0", 1, 768, "cpu"), torch.ones(1, 768, dtype=torch.float16)
    expected = expected_linear(x, w)
    w.planes[0] ^= 8
    assert not judge(lab.quantized_linear(x, w), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("m", [1, 16])
def test_the_bits_never_vary(m):
    w, x = random_weight("Q4_K", 1000, 4096, "cuda"), normal(m, 4096, device="cuda")
    assert_repeatable(lambda: lab.quantized_linear(x, w))


@pytest.mark.slow
def test_autocast_and_torch_compile(device):
    w, x = random_weight("Q4_0", 9, 96, device), normal(2, 96, device=device)
    compiled = torch.compile(lab.quantized_linear, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x, w), lab.quantized_linear(x, w))
    with torch.autocast(device, torch.float16):
        assert torch.equal(lab.quantized_linear(x.float(), w), lab.quantized_linear(x, w))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (normal(2, 96).float(), "x is torch.float32"),
        (normal(2, 64), "must end in 96"),
        (normal(1)[0], "must end in 96"),
        (normal(2, 96).requires_grad_(), "gradient"),
        ([1.0], "x is a list"),
    ],
)
def test_a_bad_x_is_named(x, message):
    with pytest.raises(lab.InputError, match=message):
        lab.quantized_linear(x, random_weight("Q4_0", 9, 96, "cpu"))


def test_a_dense_weight_is_refused():
    with pytest.raises(lab.InputError, match="QuantizedWeight"):
        lab.quantized_linear(normal(2, 96), normal(9, 96))


@pytest.mark.parametrize("stage", [MMA, WGMMA], ids=lambda stage: stage.name)
@pytest.mark.parametrize("splits", [1, 3, 11])
def test_any_split_of_k(stage, splits, device):
    check(lambda x, w: stage(x, w, tokens=16, splits=splits), 19, 130, 1184, device)
