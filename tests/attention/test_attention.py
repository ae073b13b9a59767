"""Every attention stage against float64, element by element."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.families.attention.forward.reference import expected_attention
from tests.support import (
    LAYOUTS,
    assert_right,
    assert_wrote_only,
    blank,
    checked,
    each_stage,
    each_stage_dtype_and_device,
    laid_out,
    normal,
)

LENGTHS = st.one_of(st.integers(1, 70), st.sampled_from([1, 63, 64, 65, 129]))
BOUNDS = st.none() | st.lists(st.integers(-3, 140), min_size=2, max_size=2)
FLASH_STAGES = [stage for stage in lab.stages() if "flash" in stage.name]


def qkv(q_len, kv_len, head_dim=64, dtype=torch.float16, device="cpu", batch=1, heads=(1, 1)):
    shapes = [(heads[0], q_len), (heads[1], kv_len), (heads[1], kv_len)]
    return [
        normal(batch, *shape, head_dim, dtype=dtype, device=device, seed=seed)
        for seed, shape in enumerate(shapes)
    ]


@each_stage_dtype_and_device("attention", full_only=[torch.bfloat16])  # laid out as FP16 is
@given(
    lengths=st.tuples(LENGTHS, LENGTHS),
    head_dim=st.sampled_from([33, 40, 64]),
    heads=st.sampled_from([(1, 1), (2, 1), (4, 2)]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS, LAYOUTS),
    scale=st.sampled_from([None, 0.3, -0.2, 0.0]),
    offset=st.none() | st.integers(-20, 80),
    bounds=st.tuples(BOUNDS, BOUNDS),
)
def test_any_shape_layout_and_mask(
    stage, dtype, device, lengths, head_dim, heads, layouts, scale, offset, bounds
):
    q, k, v = map(laid_out, qkv(*lengths, head_dim, dtype, device, 2, heads), layouts)
    starts, lens = (each and torch.tensor(each, device=device) for each in bounds)
    starts = None if starts is None else starts // 4
    mask = dict(
        is_causal=offset is not None, causal_offset=offset or 0, kv_starts=starts, kv_lens=lens
    )
    out = blank(q.shape, layouts[3], dtype, device)
    assert checked(stage, q, k, v, scale, out=out, **mask) is out
    assert_right(out, expected_attention(q, k, v, scale, **mask))
    assert_wrote_only(out)


@each_stage("attention")
@pytest.mark.parametrize("head_dim", [1, 8, 40, 80, 100, 128, 160, 255, 256])
def test_any_head_dim(stage, device, head_dim):
    q, k, v = qkv(70, 75, head_dim, device=device)
    assert_right(checked(stage, q, k, v), expected_attention(q, k, v))


@each_stage_dtype_and_device("attention")
@pytest.mark.parametrize("is_causal", [False, True])
def test_agrees_with_sdpa(stage, dtype, device, is_causal):
    q, k, v = qkv(200, 200, 64, dtype, device, batch=2, heads=(2, 2))
    tolerance = 8e-3 if dtype == torch.bfloat16 else 1e-3  # BF16 has three bits fewer than FP16
    torch.testing.assert_close(
        stage(q, k, v, is_causal=is_causal),
        sdpa(q, k, v, is_causal=is_causal),
        rtol=tolerance,
        atol=tolerance,
    )


@each_stage("attention")
@pytest.mark.parametrize(
    ("offset", "rows"),
    [(0, [0, 0.5]), (4, [2, 2.5]), (-1, [0, 0]), (2**40, [2.5, 2.5]), (-(2**40), [0, 0])],
)
def test_causal_alignment(stage, device, offset, rows):
    q, k, _ = qkv(2, 6, device=device)
    v = torch.arange(6, device=device, dtype=q.dtype).view(1, 1, 6, 1).expand_as(k)
    result = stage(q * 0, k, v, is_causal=True, causal_offset=offset)
    assert result[0, 0].tolist() == [[row] * 64 for row in rows]


@each_stage("attention")
def test_a_query_that_sees_no_key_gets_zeros(stage, device):
    q, k, v = qkv(70, 70, device=device)
    zero, far = torch.tensor([0], device=device), torch.tensor([2**40], device=device)
    masks = [{"kv_lens": zero}, {"kv_lens": -far}, {"kv_starts": far}]
    for mask in [*masks, {"is_causal": True, "causal_offset": -70}]:
        assert torch.equal(checked(stage, q, k, v, **mask), torch.zeros_like(q))
    assert torch.equal(checked(stage, q, k[:, :, :0], v[:, :, :0]), torch.zeros_like(q))


@each_stage("attention")
def test_empty_inputs(stage, device):
    for q, k, v in [qkv(0, 5, device=device), qkv(5, 5, device=device, batch=0)]:
        assert stage(q, k, v).shape == q.shape


@each_stage_dtype_and_device("attention")
@pytest.mark.parametrize("size", [200, 49152])
def test_huge_negative_scores_give_the_mean(stage, dtype, device, size):
    q, k, v = qkv(3, 100, 64, dtype, device)
    result = stage(q.fill_(size), k.fill_(-size), v)
    mean = v.double().mean(2, keepdim=True).expand_as(q)
    torch.testing.assert_close(result.double(), mean, rtol=torch.finfo(dtype).eps, atol=1e-6)


@each_stage("attention")
@pytest.mark.parametrize("length_dtype", [torch.int32, torch.int64])
def test_padding_is_never_read(stage, device, length_dtype):
    q, k, v = qkv(40, 150, device=device, batch=2)
    starts, lens = torch.tensor([[0, 70], [67, 149]], dtype=length_dtype, device=device).t()
    keys = torch.arange(150, device=device)
    padding = ((keys < starts[:, None]) | (keys >= lens[:, None]))[:, None, :, None]
    zeros, nans = (
        stage(
            q, k.masked_fill(padding, x), v.masked_fill(padding, x), kv_starts=starts, kv_lens=lens
        )
        for x in (0, math.nan)
    )
    assert torch.equal(zeros, nans)
    assert_right(nans, expected_attention(q, k, v, kv_starts=starts, kv_lens=lens))


@each_stage("attention")
@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_offsets_past_32_bits(stage, device, dimension):
    stride = 2**30 + 8
    buffer = torch.empty(2 * stride + 256, dtype=torch.float16, device=device)
    shape, strides = [1, 1, 1, 64], [0, 0, 0, 1]
    shape[dimension], strides[dimension] = 3, stride
    q, k, v, out = (buffer.as_strided(shape, strides, 64 * place) for place in range(4))
    for seed, tensor in enumerate((q, k, v)):
        tensor.copy_(normal(*shape, seed=seed))
    assert_right(stage(q, k, v, out=out), expected_attention(q, k, v))


@each_stage("attention")
def test_no_length_limit_from_shared_memory(stage, device):
    q, k, v = qkv(1, 60_000, 32, device=device)  # one row of FP32 scores would take 240 KB
    assert_right(stage(q, k, v), expected_attention(q, k, v))


@pytest.mark.parametrize("stage", FLASH_STAGES, ids=lambda stage: stage.name)
def test_log_sum_exp(stage, device):
    q, k, v = qkv(70, 90, device=device, batch=2, heads=(2, 2))
    out, lse = checked(stage, q, k, v, is_causal=True, causal_offset=-3, return_lse=True)
    seen = torch.ones(70, 90, dtype=torch.bool, device=device).tril(-3)
    scores = (q.double() @ k.double().mT / 8).masked_fill(~seen, -math.inf)
    torch.testing.assert_close(lse, scores.logsumexp(-1).float(), rtol=1e-5, atol=1e-5)
    assert lse[:, :, :3].eq(-math.inf).all()
    assert_right(out, expected_attention(q, k, v, is_causal=True, causal_offset=-3))


@pytest.mark.parametrize("op", [lab.naive_attention, lab.tiled_attention, lab.flash_attention])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_ops_pass_on_every_argument(op, dtype, device):
    q, k, v = qkv(30, 50, 64, dtype, device, batch=2, heads=(2, 1))
    starts, lens = torch.tensor([[3, 0], [50, 31]], device=device)
    mask = dict(causal_offset=20, kv_starts=starts, kv_lens=lens)
    out = torch.full_like(q, math.nan)
    assert op(q, k, v, 0.2, True, out=out, **mask) is out
    assert_right(out, expected_attention(q, k, v, 0.2, True, **mask))


def test_model_layouts_are_read_in_place(device):
    q = normal(2, 40, 4, 64, device=device).transpose(1, 2)
    k, v = normal(2, 2, 2, 128, 64, device=device)[:, :, :, :77]  # slices of a cache
    assert lab.peak_memory(lab.flash_attention, q, k, v) == q.nbytes
    assert_right(lab.flash_attention(q, k, v), expected_attention(q, k, v))


def test_the_reference_agrees_with_sdpa_in_float64():
    q, k, v = qkv(9, 14, 8, torch.float64, batch=2, heads=(4, 2))
    starts, lens = torch.tensor([2, 0]), torch.tensor([14, 9])
    seen = torch.ones(2, 1, 9, 14, dtype=torch.bool).tril(5)
    seen[0, :, :, :2] = seen[1, :, :, 9:] = False
    ours = expected_attention(q, k, v, None, True, causal_offset=5, kv_starts=starts, kv_lens=lens)
    torch.testing.assert_close(ours.exact, sdpa(q, k, v, seen, enable_gqa=True))
