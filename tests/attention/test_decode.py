"""attention/decode against float64, over each kind of cache."""

import collections
import itertools
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.emulator.requests import rows_touched
from llmspeed_lab.emulator.tracing import log_requests
from llmspeed_lab.families.attention.decode.case import DecodeCase, expected_decode
from llmspeed_lab.families.attention.decode.ladder import DECODE
from llmspeed_lab.families.attention.decode.steps import DECODE_STEPS, PAGED_STEPS
from llmspeed_lab.families.attention.forward.reference import expected_attention
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.profiler import CUDAProfiler
from tests.support import (
    LAYOUTS,
    all_checked,
    assert_right,
    assert_wrote_only,
    blank,
    checked,
    laid_out,
    normal,
)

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


BLOCKS = {
    "16 heads in a warp": dict(query_heads=16, warps=4, step=16, resident=2),
    "a pipeline for four warps": dict(query_heads=64, warps=8, step=32, buffers=2),
    "a pipeline for two": dict(query_heads=32, warps=4, step=16, buffers=3),
}


@pytest.mark.parametrize(
    ("block", "kind", "head_dim"),
    [
        ("16 heads in a warp", "fp8", 128),
        ("a pipeline for four warps", "symmetric", 64),
        ("a pipeline for four warps", "16-bit", 64),
        ("a pipeline for two", "16-bit", 128),
        ("a pipeline for two", "fp8", 128),
    ],
)
def test_wide_groups(block, kind, head_dim, device):
    lens, starts = torch.tensor([[230, 37], [0, 5]], device=device)
    for heads, splits in [((70, 1), 1), ((34, 2), 3), ((3, 1), 19)]:
        q, k, v = qkv(230, head_dim, device=device, heads=heads)
        k[1, :, 37:] = v[1, :, :5] = math.nan
        k, v = KINDS[kind](k + 1), KINDS[kind](v - 2)
        result = checked(DECODE, q, k, v, lens, kv_starts=starts, splits=splits, **BLOCKS[block])
        assert_right(result, expected_decode(q, k, v, lens, kv_starts=starts))


@pytest.mark.parametrize("head_dim", [64, 128])
def test_a_pipeline_reads_the_cache_once_and_without_bank_conflicts(head_dim):
    block = BLOCKS["a pipeline for two" if head_dim == 128 else "a pipeline for four warps"]
    short, long = (
        lab.trace(DECODE, *qkv(n, head_dim, batch=1, heads=(32, 1)), splits=1, **block)
        for n in (64, 192)
    )
    assert 32 * (long.global_load_sectors - short.global_load_sectors) == 128 * 2 * 2 * head_dim
    assert long.bank_conflicts == short.bank_conflicts


def test_a_short_cache_takes_one_wave_of_blocks_and_no_second_kernel():
    h100 = Target(torch.device("cuda", 0), 90, 132)
    for batch, heads, kv_heads in [(27, 64, 1), (44, 128, 2), (47, 128, 4), (35, 48, 2)]:
        for head_dim in (64, 128):
            problem = DecodeCase(batch, 256, head_dim, heads=heads, kv_heads=kv_heads).problem
            block = DECODE.tuning(problem, h100)
            assert block["splits"] == 1
            assert problem.blocks_per_split(block["query_heads"]) <= block["resident"] * 132


@pytest.mark.parametrize("arch", [75, 80, 86, 90, 120])
def test_every_block_that_the_rule_chooses_fits_its_gpu(arch):
    gpu = Target(torch.device("cuda", 0), arch, 100)
    sizes = itertools.product((1, 500), (0, 200, 10**7), (64, 128, 256), (1, 12, 24, 71), (0, 1))
    for batch, length, head_dim, group, fp8 in sizes:
        problem = DecodeCase(batch, length, head_dim, "fp16", bool(fp8), group, 1).problem
        block = DECODE.tuning(problem, gpu)
        DECODE.check_tunables(block)
        warp_heads = 8 if head_dim == 256 else min(block["query_heads"], 16)
        teams = block["warps"] * warp_heads // block["query_heads"]
        token_bytes = 2 * (head_dim + 8 if fp8 else 2 * head_dim)
        pipeline = block["buffers"] * teams * block["step"] * token_bytes
        results = block["warps"] * warp_heads * (head_dim + 4) * 4
        assert teams > 0
        assert max(pipeline, results) <= gpu.max_shared_bytes, (problem, block)


def window_mask(lens, length, window):
    keys = torch.arange(length, device=lens.device)
    return ((keys < lens[:, None] - window) | (keys >= lens[:, None]))[:, None, :, None]


@EACH_KIND
def test_a_windows_edge_is_exact_and_nothing_beyond_it_is_read(keep, device):
    """With equal scores, each key that is seen has the same share of the result."""
    q, k, _ = qkv(130, device=device)
    v = torch.eye(64, dtype=q.dtype, device=device).repeat(2, 2, 3, 1)[:, :, :130]
    lens, starts = torch.tensor([[130, 70], [0, 45]], device=device)
    for window, splits in itertools.product([1, 15, 16, 17, 31, 32, 33, 129, 131, 2**40], [1, 3]):
        hidden = window_mask(lens, 130, window)
        caches = [keep(x.masked_fill(hidden, math.nan)) for x in (k, v)]
        result = checked(
            DECODE, q * 0, *caches, lens, kv_starts=starts, window=window, splits=splits
        )
        firsts = starts.maximum(lens - window)
        assert_right(result, expected_decode(q * 0, *caches, lens, kv_starts=firsts))


def test_the_splits_divide_only_the_window():
    q, k, v = qkv(2000, batch=1, heads=(1, 1))
    read = collections.defaultdict(set)
    for request in log_requests(DECODE, q, k, v, window=128, splits=4):
        if request.access == "global load":
            read[request.block] |= set(rows_touched([request], k))
    assert [sorted(read[n]) for n in range(4)] == torch.arange(1872, 2000).view(4, -1).tolist()
    gpu = Target(torch.device("cuda", 0), 90, 132)
    long, short = (DecodeCase(1, length).problem for length in (100_000, 1024))
    windowed = replace(long, sizes=replace(long.sizes, window=1024))
    assert DECODE.tuning(windowed, gpu) == DECODE.tuning(short, gpu) != DECODE.tuning(long, gpu)


def test_the_profiler_counts_only_the_window():
    q, k, v = qkv(100)
    lens = torch.tensor([100, 30])
    with (profiler := CUDAProfiler()).profile("step"):
        lab.decode_attention(q, k, v, lens, window=40)
    assert profiler.get_metrics().flops == 4 * 4 * (40 + 30) * 64


def each_combination():
    """Each option by itself and all at once. The pairs can show no other kind of fault."""
    names = ("window", "softcap", "sinks")
    for count in (1, 2, 3):
        for chosen in itertools.combinations(names, count):
            for kind, dtype in [("16-bit", torch.float16), ("fp8", torch.bfloat16)]:
                is_repeat = count == 2 or (count == 1 and kind == "fp8")
                marks = [pytest.mark.full] * is_repeat
                yield pytest.param(chosen, kind, dtype, marks=marks, id="-".join([*chosen, kind]))


@pytest.mark.parametrize(("chosen", "kind", "dtype"), list(each_combination()))
def test_windows_caps_and_sinks(chosen, kind, dtype, device):
    if not DECODE.runs_on(target_for(torch.device(device)), dtype):
        dtype = torch.float16
    q, k, v = qkv(150, 64, dtype, device, batch=3)
    k, v = KINDS[kind](k + 1), KINDS[kind](v - 2)
    lens = torch.tensor([150, 0, 41], device=device)
    sinks = torch.tensor([3, -math.inf, 200, -1], device=device)
    for softcap, scale, splits in [(50.0, None, 1), (50.0, 4.0, 2), (0.5, -0.2, 5), (1e6, 1.0, 19)]:
        every = {"window": 70, "softcap": softcap, "sinks": sinks}
        options = {name: every[name] for name in chosen}
        result = checked(DECODE, q, k, v, lens, scale, splits=splits, **options)
        assert_right(result, expected_decode(q, k, v, lens, scale, **options))


@all_checked
def test_a_sink_counts_once_however_many_splits_there_are(device):
    q, k, v = qkv(96, device=device)
    sinks = torch.full((4,), math.log(96), device=device)  # as much as all the keys together
    for splits in (1, 2, 3, 40):
        result = DECODE(q * 0, k, torch.ones_like(v), sinks=sinks, splits=splits)
        assert torch.equal(result, torch.full_like(q, 0.5))


@all_checked
@pytest.mark.parametrize("offset", [-1, 0, 40, 89, 90, 95, 109, 2**40])
def test_flash_attentions_window_ends_at_its_causal_offset(offset, device):
    q, k, v = qkv(90, device=device)
    lens, sinks = torch.tensor([90, 35], device=device), normal(4, device=device)
    options = dict(causal_offset=offset, kv_lens=lens, window=20, softcap=3.0, sinks=sinks)
    out, lse = lab.flash_attention(q, k, v, 0.2, True, return_lse=True, **options)
    assert_right(out, expected_attention(q, k, v, 0.2, True, **options))
    scores = 3 * (0.2 * q.double() @ k.double().repeat_interleave(2, 1).mT / 3).tanh()
    keys = torch.arange(90, device=device)
    hidden = (keys > offset) | (keys <= offset - 20) | (keys >= lens.view(2, 1, 1, 1))
    of_keys = scores.masked_fill(hidden, -math.inf).logsumexp(-1)
    torch.testing.assert_close(lse, of_keys.logaddexp(sinks.double()[:, None]).float())


@all_checked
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


@all_checked
@EACH_KIND
@pytest.mark.parametrize("splits", [1, 3])
def test_huge_negative_scores_give_the_mean(keep, splits, device):
    q, k, v = qkv(100, device=device)
    k, v = keep(k.fill_(-49152)), keep(v)
    mean = expected_decode(q * 0, k, v)
    assert_right(DECODE(q.fill_(49152), k, v, splits=splits), mean)


@all_checked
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
    case = DecodeCase(1, 768, 128, "fp16", fp8, heads=8, kv_heads=1)
    inputs, call = case.make_inputs("cpu"), case.bind(DECODE)
    shorter = case.resized(512).make_inputs("cpu")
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
    with pytest.raises(lab.InputError, match="needs is_causal"):
        lab.flash_attention(q, k, v, window=2)
    options = {
        "window is 0": {"window": 0},
        "softcap is -1": {"softcap": -1},
        "one float per query head": {"sinks": torch.ones(2)},
        "sinks requires a gradient": {"sinks": torch.ones(4, requires_grad=True)},
    }
    for message, option in options.items():
        with pytest.raises(lab.InputError, match=message):
            lab.decode_attention(q, k, v, **option)


@pytest.mark.full
@pytest.mark.parametrize("name", [*DECODE_STEPS, *PAGED_STEPS])
def test_each_call_of_a_lessons_step_is_right(name, device):
    case, calls = (DECODE_STEPS | PAGED_STEPS)[name]
    inputs = case.sample(40, 1).make_inputs(device)
    for call in calls.values():
        assert_right(call.run(*inputs), call.expected(*inputs))
