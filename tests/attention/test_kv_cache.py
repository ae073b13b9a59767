"""The FP8 cache: its rounding against PyTorch's e4m3, writing in place, and what it refuses."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.attention.kv_cache.case import exact_contents, expected_round_trip
from tests.support import LAYOUTS, assert_right, checked, laid_out, normal

SYMMETRIC = pytest.mark.parametrize("symmetric", [False, True], ids=["shifted", "symmetric"])
X = torch.zeros(2, 3, 5, 64, dtype=torch.float16)
AT = torch.tensor([0, 1])


@SYMMETRIC
@pytest.mark.parametrize(
    ("head_dim", "dtype"), [(64, torch.float16), (128, torch.bfloat16), (256, torch.float16)]
)
@given(tokens=st.integers(1, 140), layout=LAYOUTS, offset=st.sampled_from([0, 30]))
def test_a_round_trip_is_within_half_a_step(
    symmetric, head_dim, dtype, device, tokens, layout, offset
):
    x = laid_out(normal(2, 2, tokens, head_dim, dtype=dtype, device=device) + offset, layout)
    back = checked(lab.stage("kv_cache/fp8"), x, symmetric)
    assert_right(back, expected_round_trip(x, symmetric))
    assert torch.equal(back, lab.dequantize_kv_fp8(lab.quantize_kv_fp8(x, symmetric), dtype))


@pytest.mark.parametrize("arch", [None, 75])
def test_every_fp16_value_rounds_as_pytorch_rounds_it(device, arch, imitate):
    """Each row holds 448, so that its scale is 1."""
    if arch:
        imitate(arch)
    every = torch.arange(65536).to(torch.int16).view(torch.float16)
    inside = torch.cat([every[every.abs() <= 448], torch.zeros(63, dtype=torch.float16)])
    rows = inside[: len(inside) // 63 * 63].view(-1, 63)
    x = torch.nn.functional.pad(rows, (0, 1), value=448)[None, None].to(device)
    cache = lab.quantize_kv_fp8(x, symmetric=True)
    theirs = x.to(torch.float8_e4m3fn)
    assert cache.factors.eq(1).all()
    assert torch.equal(cache.values.float(), theirs.float())
    assert torch.equal(lab.dequantize_kv_fp8(cache, torch.float16), theirs.half())


@SYMMETRIC
def test_rows_at_the_edges(symmetric, device):
    largest = torch.finfo(torch.bfloat16).max
    x = normal(1, 1, 8, 128, dtype=torch.bfloat16, device=device)
    x[0, 0, 0], x[0, 0, 1] = 0, -3
    x[0, 0, 2, :100], x[0, 0, 2, 100:] = largest, -largest
    x[0, 0, 3] *= 1e-38
    x[0, 0, 5, 77], x[0, 0, 6, 0], x[0, 0, 7, 127] = math.nan, math.inf, -math.inf
    cache = lab.quantize_kv_fp8(x, symmetric)
    back = lab.dequantize_kv_fp8(cache)
    assert cache.factors[0, 0, :5].isfinite().all()
    assert torch.equal(back[0, 0, :2], x[0, 0, :2])
    assert back[0, 0, :5].isfinite().all()
    assert_right(back[:, :, :5], expected_round_trip(x[:, :, :5], symmetric))
    assert back[0, 0, 5:].isnan().all()


@SYMMETRIC
def test_new_tokens_are_written_in_place(symmetric, device):
    cache = lab.Fp8Cache.empty(2, 3, 20, 64, symmetric=symmetric, device=device)
    x, positions = normal(2, 5, 3, 64, device=device).transpose(1, 2), torch.tensor([15, 2])
    address, starts = cache.values.data_ptr(), positions.to(device)
    assert lab.peak_memory(cache.write, x, starts) == 0
    expected = torch.zeros(cache.shape, dtype=torch.float64, device=device)
    for sequence, at in enumerate(positions.tolist()):
        expected[sequence, :, at : at + 5] = exact_contents(lab.quantize_kv_fp8(x, symmetric))[
            sequence
        ]
    assert torch.equal(exact_contents(cache), expected)
    assert cache.values.data_ptr() == address


@pytest.mark.gpu
def test_a_gpu_drops_tokens_that_are_outside_the_cache():
    cache, x = lab.Fp8Cache.empty(4, 1, 4, 64, device="cuda"), normal(4, 1, 2, 64, device="cuda")
    cache.write(x, torch.tensor([3, -1, 2**62, -(2**63)], device="cuda"))
    written = cache.factors[:, 0, :, 0].ne(0).int().tolist()
    assert written == [[0, 0, 0, 1], [1, 0, 0, 0], [0] * 4, [0] * 4]


def test_a_slice_of_a_cache_is_a_cache(device):
    whole = lab.quantize_kv_fp8(normal(2, 3, 9, 64, device=device))
    part = lab.Fp8Cache(whole.values[1:, ::2, 3:7], whole.factors[1:, ::2, 3:7])
    expected = lab.dequantize_kv_fp8(whole, torch.float16)[1:, ::2, 3:7]
    assert torch.equal(lab.dequantize_kv_fp8(part, torch.float16), expected)


def test_its_size_and_an_empty_one():
    x = normal(1, 2, 4, 128)
    assert lab.quantize_kv_fp8(x).nbytes / x.nbytes == 136 / 256
    assert lab.quantize_kv_fp8(x, symmetric=True).nbytes / x.nbytes == 132 / 256
    assert lab.dequantize_kv_fp8(lab.quantize_kv_fp8(x[:, :, :0])).shape == (1, 2, 0, 128)


def room():
    return lab.Fp8Cache.empty(2, 3, 8, 64, device="cpu")


REFUSALS = {
    "x has head_dim 48, but it must be 64, 128 or 256": lambda: lab.quantize_kv_fp8(X[..., :48]),
    "x is torch.float32": lambda: lab.quantize_kv_fp8(X.float()),
    "must have 4 dimensions": lambda: lab.quantize_kv_fp8(X[0]),
    "cache is a Tensor": lambda: lab.dequantize_kv_fp8(X),
    "dtype is torch.int8": lambda: lab.dequantize_kv_fp8(room(), torch.int8),
    "dtype is 'bf16'": lambda: lab.dequantize_kv_fp8(room(), "bf16"),
    "the cache has head_dim 96": lambda: lab.Fp8Cache.empty(1, 1, 1, 96, device="cpu"),
    "capacity is -1": lambda: lab.Fp8Cache.empty(1, 1, -1, 64, device="cpu"),
    "values is torch.float16": lambda: lab.Fp8Cache(X, room().factors),
    "factors is torch.float32 with shape": lambda: lab.Fp8Cache(room().values, room().factors[:1]),
    "contiguous and aligned": lambda: lab.Fp8Cache(room().values, torch.zeros(2, 3, 8, 3)[..., :2]),
    r"must be \[2, 3, tokens, 64\]": lambda: room().write(X[:1], AT),
    "positions is torch.float32": lambda: room().write(X, AT.float()),
    "positions is a list": lambda: room().write(X, [0, 1]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_named(message):
    with pytest.raises(lab.InputError, match=message):
        REFUSALS[message]()


@pytest.mark.parametrize("position", [-1, 4])
def test_a_write_that_does_not_fit_changes_nothing(position):
    cache = room()
    with pytest.raises(lab.InputError, match="must fit in the cache's 8"):
        cache.write(X + 1, torch.tensor([0, position]))
    assert not cache.factors.any()
