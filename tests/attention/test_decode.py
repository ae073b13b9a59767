"""attention/decode against float64, over each kind of cache."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.attention.decode.case import DecodeCase, expected_decode
from llmspeed_lab.families.attention.decode.ladder import DECODE
from llmspeed_lab.families.attention.forward.case import expected_attention
from llmspeed_lab.jit.target import target_for
from tests.support import LAYOUTS, assert_right, assert_wrote_only, blank, checked, laid_out, normal

KINDS = {
    "16-bit": lambda x: x,
    "fp8": lab.quantize_kv_fp8,
    "symmetric": lambda x: lab.quantize_kv_fp8(x, symmetric=True),
}
EACH_KIND = pytest.mark.parametrize("keep", KINDS.values(), ids=KINDS)
BOUNDS = st.none() | st.lists(st.integers(-3, 210), min_size=2, max_size=2)


def qkv(length, head_dim=64, dtype=torch.float16, device="cpu", batch=2, heads=(4, 2)):
    shapes = [(heads[0], 1), (heads[1], length), (heads[1], length)]
    return [
        normal(batch, *shape, head_dim, dtype=dtype, device=device, seed=seed)
        for seed, shape in enumerate(shapes)
    ]


@EACH_KIND
@pytest.mark.parametrize(
    ("head_dim", "dtype"), [(64, torch.float16), (128, torch.bfloat16), (256, torch.float16)]
)
@given(
    length=st.integers(0, 200),
    heads=st.sampled_from([(1, 1), (4, 2), (7, 1), (11, 1)]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS),
    scale=st.sampled_from([None, 0.3, -0.2, 0.0]),
    bounds=st.tuples(BOUNDS, BOUNDS),
    splits=st.sampled_from([1, 2, 5, 19]),
)
def test_any_shape_layout_and_split(
    keep, head_dim, dtype, device, length, heads, layouts, scale, bounds, splits
):
    if not DECODE.runs_on(target_for(torch.device(device)), dtype):
        dtype = torch.float16
    q, k, v = map(laid_out, qkv(length, head_dim, dtype, device, 2, heads), layouts)
    k, v = keep(k + 1), keep(v - 2)  # so that the shifts matter
    starts, lens = (each and torch.tensor(each, device=device) for each in bounds)
    starts = None if starts is None else starts // 4
    result = checked(DECODE, q, k, v, lens, scale, kv_starts=starts, splits=splits)
    assert_right(result, expected_decode(q, k, v, lens, scale, kv_starts=starts))


@EACH_KIND
def test_padding_may_hold_nan(keep, device):
    q, k, v = qkv(150, device=device)
    starts, lens = torch.tensor([[0, 70], [67, 149]], dtype=torch.int32, device=device).t()
    keys = torch.arange(150, device=device)
    padding = ((keys < starts[:, None]) | (keys >= lens[:, None]))[:, None, :, None]
    zeros, nans = (
        lab.decode_attention(
            q, *(keep(x.masked_fill(padding, fill)) for x in (k, v)), lens, kv_starts=starts
        )
        for fill in (0, math.nan)
    )
    assert zeros.isfinite().all()
    assert torch.equal(zeros, nans)


@EACH_KIND
@pytest.mark.parametrize("splits", [1, 3])
def test_huge_negative_scores_give_the_mean(keep, splits, device):
    q, k, v = qkv(100, device=device)
    k, v = keep(k.fill_(-49152)), keep(v)
    mean = expected_decode(q * 0, k, v)
    assert_right(DECODE(q.fill_(49152), k, v, splits=splits), mean)


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
def test_an_fp8_cache_keeps_bf16s_range(size, device):
    """The products are in FP16, whose own range these would leave."""
    if not DECODE.runs_on(target_for(torch.device(device)), torch.bfloat16):
        pytest.skip("needs sm_80")
    q, k, v = qkv(90, 128, torch.bfloat16, device)
    v = v * 2.0 ** (torch.arange(90, device=device) % 12)[:, None]  # a scale of its own for each
    q, k, v = q * size, lab.quantize_kv_fp8(k / size), lab.quantize_kv_fp8((v * size).to(q.dtype))
    assert_right(lab.decode_attention(q, k, v), expected_decode(q, k, v))


@pytest.mark.parametrize("offset", [None, -1, 0, 40, 2**40])
def test_flash_attention_with_one_query_keeps_its_masks(offset, device):
    q, k, v = qkv(90, device=device)
    starts, lens = torch.tensor([[0, 7], [90, 60]], device=device)
    mask = dict(is_causal=offset is not None, causal_offset=offset or 0)
    mask |= dict(kv_starts=starts, kv_lens=lens)
    out = blank(q.shape, "stepped", q.dtype, device)
    _, lse = lab.flash_attention(q, k, v, 0.2, out=out, return_lse=True, **mask)
    assert_right(out, expected_attention(q, k, v, 0.2, **mask))
    assert_wrote_only(out)
    _, other_lse = lab.stage("attention/flash")(q, k, v, 0.2, return_lse=True, **mask)
    torch.testing.assert_close(lse, other_lse, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("head_dim", "dtype", "decodes"),
    [(64, torch.float16, True), (40, torch.float16, False), (64, torch.float32, False)],
)
def test_when_flash_attention_decodes(head_dim, dtype, decodes):
    lines = lab.trace(lab.flash_attention, *qkv(9, head_dim, dtype)).lines
    assert any("decode" in place.file.name for place in lines) == decodes


@pytest.mark.parametrize("fp8", [False, True])
def test_a_group_reads_its_cache_once_and_copies_nothing(fp8):
    case = DecodeCase(1, 512, 128, "fp16", fp8, heads=8, kv_heads=1)
    inputs, call = case.make_inputs("cpu"), case.bind(DECODE)
    shorter = case.resized(256).make_inputs("cpu")
    long, short = (lab.trace(call, *x, splits=1).global_load_sectors for x in (inputs, shorter))
    row_bytes = 128 + 2 * 8 if fp8 else 2 * 128  # a sector of factors takes two loads
    assert 32 * (long - short) == 256 * 2 * row_bytes  # the difference leaves out the queries
    assert lab.peak_memory(call, *inputs, splits=1) == case.output_bytes


def test_offsets_past_32_bits(device):
    stride = 2**30 + 8
    buffer = torch.empty(2 * stride + 256, dtype=torch.float16, device=device)
    k, v = (buffer.as_strided((1, 1, 3, 64), (0, 0, stride, 1), at) for at in (0, 64))
    q, *values = qkv(3, device=device, batch=1, heads=(2, 1))
    k.copy_(values[0]), v.copy_(values[1])
    assert_right(lab.decode_attention(q, k, v), expected_decode(q, k, v))


@pytest.mark.gpu
@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize(("batch", "length"), [(1, 100_003), (40, 1500), (9000, 3)])
def test_large_caches(batch, length, fp8):
    case = DecodeCase(batch, length, dtype="fp16", fp8=fp8)
    inputs = case.make_inputs("cuda")
    assert_right(case.bind(lab.decode_attention)(*inputs), case.expected(*inputs))


@pytest.mark.gpu
def test_one_graph_serves_every_step():
    q, new_k, new_v = qkv(1, 128, device="cuda")
    k, v = (lab.Fp8Cache.empty(2, 2, 600, 128, device="cuda") for _ in range(2))
    lens = torch.tensor([0, 300], device="cuda")

    def step():
        k.write(new_k, lens), v.write(new_v, lens)
        return lab.decode_attention(q, k, v, lens.add_(1))

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = step()
    for _ in range(40):
        for tensor in (q, new_k, new_v):
            tensor.normal_()
        graph.replay()
        assert_right(out, expected_decode(q, k, v, lens))
    assert lens.tolist() == [41, 341]


def test_bad_input_is_named():
    q, k, v = qkv(5)
    narrow = lab.quantize_kv_fp8(k)
    refusals = {
        "one query per head": (q.expand(-1, -1, 2, -1), k, v),
        "q has head_dim 32": (q[..., :32], k[..., :32], v[..., :32]),
        "q is torch.float32": (q.float(), k.float(), v.float()),
        "of one kind": (q, narrow, v),
        "must be of one kind": (q, narrow, lab.quantize_kv_fp8(v, symmetric=True)),
        "must have k's shape": (q, narrow, lab.quantize_kv_fp8(v[:, :, :3])),
        "kv_lens is torch.float32": (q, k, v, torch.ones(2)),
    }
    for message, arguments in refusals.items():
        with pytest.raises(lab.InputError, match=message):
            lab.decode_attention(*arguments)
