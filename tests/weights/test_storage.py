import math

import gguf
import numpy as np
import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.weights import FITTED_TYPES, TYPES, dequantize_rows
from tests.support import checked, normal
from tests.weights.blocks import random_blocks


def relative_error(found, weight):
    return float((found.cpu() - weight).norm() / weight.norm())


@pytest.mark.parametrize("kind", TYPES)
def test_dequantize_equals_the_gguf_package(kind, device):
    data, exact = random_blocks(kind, 37, 768)
    at_an_odd_address = torch.cat([data.new_zeros(1), data.flatten()]).to(device)[1:]
    weight = lab.QuantizedWeight(at_an_odd_address, kind, (37, 768))
    assert torch.equal(weight.dequantize().cpu(), exact)
    assert data.nbytes <= weight.nbytes <= 1.05 * data.nbytes


def test_other_dtypes_rows_and_devices(device):
    data, exact = random_blocks("Q6_K", 5, 256, largest_scale=1)
    weight = lab.QuantizedWeight(data, gguf.GGMLQuantizationType.Q6_K, [5, 256]).to(device)
    data.zero_()
    assert torch.equal(weight.dequantize(torch.float16).cpu(), exact.half())
    picks = torch.tensor([4, 0, 4], device=device)
    rows = checked(lambda picks: dequantize_rows(weight, picks, torch.float32), picks)
    assert torch.equal(rows.cpu(), exact[[4, 0, 4]])


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_quantising_is_as_close_as_the_gguf_package(kind, device):
    weight, as_gguf = normal(9, 96, dtype=torch.float32), gguf.GGMLQuantizationType[kind]
    theirs = gguf.quants.dequantize(gguf.quants.quantize(weight.numpy(), as_gguf), as_gguf)
    ours = checked(lab.quantize_weight, weight.to(device), kind).dequantize()
    assert relative_error(ours, weight) <= 1.001 * relative_error(torch.from_numpy(theirs), weight)


# Rounding to an even grid over each group's range would give 0.078 and 0.019, with exact scales.
@pytest.mark.parametrize(("kind", "error"), [("Q4_K", 0.075), ("Q6_K", 0.0185)])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_search_beats_plain_rounding(kind, error, scale, device):
    weight = scale * normal(17, 256, dtype=torch.float32)
    found = lab.quantize_weight(weight.to(device), kind).dequantize()
    assert relative_error(found, weight) < error * (1.1 if scale < 1 else 1)


@pytest.mark.parametrize("kind", FITTED_TYPES)
def test_zeros_constants_and_outliers(kind, device):
    weight = torch.tensor([0, 3, -3, 0, 65504.0])[:, None].repeat(1, 256)
    weight[3, 77] = -100
    found = lab.quantize_weight(weight.to(device).requires_grad_(), kind).dequantize().cpu()
    assert torch.equal(found[0], weight[0])
    assert ((found - weight).abs() <= 0.01 * weight.abs().amax(1, keepdim=True)).all()


def test_an_empty_matrix():
    assert lab.quantize_weight(torch.empty(0, 256), "Q4_K").dequantize().shape == (0, 256)


BYTES = torch.zeros(36, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.QuantizedWeight(BYTES, "Q3_K", (2, 32)), "Q3_K"),
        (lambda: lab.QuantizedWeight(BYTES, "Q4_0", (1, 32)), "takes 18"),
        (lambda: lab.QuantizedWeight(BYTES, "Q4_0", (4, 16)), "multiple of 32"),
        (lambda: lab.QuantizedWeight(BYTES, "Q4_0", (64,)), r"\(N, K\)"),
        (lambda: lab.QuantizedWeight(BYTES, "Q4_0", (-2, -32)), "shape"),
        (lambda: lab.QuantizedWeight(BYTES, "Q4_0", (10**6, 2**19)), "shape"),
        (lambda: lab.QuantizedWeight(BYTES, "Q4_0", (10**6, 2**16)), "takes"),
        (lambda: lab.QuantizedWeight(BYTES.char(), "Q4_0", (2, 32)), "uint8"),
        (lambda: lab.QuantizedWeight(bytes(36), "Q4_0", (2, 32)), "must be a tensor"),
        (lambda: lab.quantize_weight(torch.ones(2, 32), "Q5_0"), "Q5_0"),
        (lambda: lab.quantize_weight(torch.ones(2, 32), "Q4_K"), "multiple of 256"),
        (lambda: lab.quantize_weight(torch.ones(32), "Q4_0"), "2 dimensions"),
        (lambda: lab.quantize_weight(torch.full((1, 32), math.nan), "Q4_0"), "NaN"),
        (lambda: lab.quantize_weight(torch.full((1, 32), 1e9), "Q4_0"), "float16"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(lab.InputError, match=message):
        call()


def test_a_shape_in_the_order_of_a_gguf_header_is_refused():
    data, exact = random_blocks("Q4_0", 64, 128)
    in_header = np.array([128, 64], dtype=np.uint64)
    with pytest.raises(lab.InputError, match="the other way round"):
        lab.QuantizedWeight(data, "Q4_0", in_header)
    assert torch.equal(lab.QuantizedWeight(data, "Q4_0", in_header[::-1]).dequantize(), exact)
    assert lab.QuantizedWeight(data[:16].view(64, 18), "Q4_0", (32, 64)).shape == (32, 64)
