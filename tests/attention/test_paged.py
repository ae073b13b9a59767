"""attention/paged against float64, and writing into pages."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.attention.decode import call as decoding
from llmspeed_lab.families.attention.decode.case import expected_decode
from llmspeed_lab.families.attention.decode.ladder import PAGED
from llmspeed_lab.families.attention.decode.paged_case import PagedCase
from llmspeed_lab.families.attention.kv_cache import call as caching
from llmspeed_lab.jit.target import target_for
from tests.attention.test_decode import BLOCKS, EACH_KIND, KINDS, qkv
from tests.support import all_checked, assert_right, checked, laid_out, normal

RUBBISH = (-1, 2**31 - 1, -(2**31), 0)


def in_pages(k, v, firsts, ends, page_size, dtype=torch.int32):
    """Shuffled pools and their table. All else in them is NaN, or names no page."""
    batch, heads, length, head_dim = k.shape
    width = -(-length // page_size)
    order = torch.randperm(batch * width + 2, generator=torch.Generator().manual_seed(length))
    pools = k.new_full((2, len(order), heads, page_size, head_dim), math.nan)
    table = torch.tensor(RUBBISH, dtype=dtype)[torch.arange(batch * width).view(batch, width) % 4]
    for sequence, (first, end) in enumerate(zip(firsts, ends, strict=True)):
        tokens = torch.arange(length)[max(first, 0) : max(end, 0)]
        pages = order[sequence * width + tokens // page_size]
        table[sequence, tokens // page_size] = pages.to(dtype)
        for pool, cache in zip(pools, (k, v), strict=True):
            pool[pages, :, tokens % page_size] = cache[sequence, :, tokens].transpose(0, 1)
    return *pools, table.to(k.device)


@pytest.mark.parametrize(
    ("kind", "head_dim", "dtype", "id_type", "block"),
    [
        ("16-bit", 64, torch.float16, torch.int32, {}),
        ("fp8", 128, torch.bfloat16, torch.int64, {}),
        ("symmetric", 256, torch.float16, torch.int32, {}),
        ("fp8", 64, torch.float16, torch.int32, BLOCKS["a pipeline for four warps"]),
    ],
)
@given(
    lens=st.lists(st.integers(-3, 330), min_size=2, max_size=2),
    starts=st.lists(st.integers(-3, 70), min_size=2, max_size=2),
    heads=st.sampled_from([(1, 1), (4, 2), (7, 1)]),
    page_size=st.sampled_from([16, 32, 64]),
    splits=st.sampled_from([1, 2, 5]),
)
def test_any_order_of_pages_among_rubbish(
    kind, head_dim, dtype, id_type, block, device, lens, starts, heads, page_size, splits
):
    if not PAGED.runs_on(target_for(torch.device(device)), dtype):
        dtype = torch.float16
    q, k, v = qkv(320, head_dim, dtype, device, 2, heads)
    k, v, keep = k + 1, v - 2, KINDS[kind]
    *pools, table = in_pages(k, v, starts, lens, page_size, id_type)
    lens, starts = torch.tensor([lens, starts], device=device)
    options = dict(kv_starts=starts, block_table=table, splits=splits, **block)
    result = checked(PAGED, q, *map(keep, pools), lens, **options)
    assert_right(result, expected_decode(q, keep(k), keep(v), lens, kv_starts=starts))


@pytest.mark.parametrize("kind", ["16-bit", "fp8"])
def test_pages_before_the_window_may_have_been_given_back(kind, device):
    q, k, v = qkv(200, device=device)
    lens, keep = torch.tensor([200, 77], device=device), KINDS[kind]
    for window in (1, 15, 16, 17, 31, 32, 33, 130, 201):
        *pools, table = in_pages(k, v, (lens - window).tolist(), lens.tolist(), 16)
        options = dict(window=window, softcap=2.0, sinks=normal(4, device=device))
        result = checked(
            lab.decode_attention, q, *map(keep, pools), lens, block_table=table, **options
        )
        assert_right(result, expected_decode(q, keep(k), keep(v), lens, **options))


def gathered(pool, table):
    return pool[table.long()].transpose(1, 2).flatten(2, 3)


@pytest.mark.parametrize("layout", ["plain", "token-major", "offset"])
def test_shared_pages_in_any_layout(layout, device):
    q = normal(3, 4, 1, 64, device=device)
    k, v = normal(2, 5, 2, 16, 64, device=device, seed=1)
    if layout == "token-major":
        k, v = (x.transpose(1, 2).contiguous().transpose(1, 2) for x in (k, v))
    else:
        k, v = laid_out(k, layout), laid_out(v, layout)
    table = torch.tensor([[4, 4, 0], [1, 1, 0], [3, 2, 0]], dtype=torch.int32, device=device).t()
    result = checked(lab.decode_attention, q, k, v, block_table=table)
    assert_right(result, expected_decode(q, gathered(k, table), gathered(v, table)))


@pytest.mark.parametrize("id_type", [torch.int32, torch.int64])
def test_a_stray_id_is_refused_on_the_host_and_clamped_in_the_kernel(id_type, device, monkeypatch):
    q, (k, v) = normal(1, 4, 1, 64, device=device), normal(2, 3, 2, 16, 64, device=device, seed=1)
    limits = torch.iinfo(id_type)
    table = torch.tensor([[1, 3, -1, limits.max, limits.min]], dtype=id_type, device=device)
    if device == "cpu":
        with pytest.raises(lab.InputError, match=r"block_table\[0, 1\] is 3.*pages 0 to 2"):
            lab.decode_attention(q, k, v, torch.tensor([17]), block_table=table)
        monkeypatch.setattr(decoding, "check_ids", lambda *args: None)
    result = checked(lab.decode_attention, q, k, v, block_table=table)
    assert_right(result, expected_decode(q, *(gathered(x, table.clamp(0, 2)) for x in (k, v))))


def test_pages_past_32_bits(device):
    stride = 2**30 + 8
    buffer = torch.empty(2 * stride + 2048, dtype=torch.float16, device=device)
    k, v = (buffer.as_strided((3, 1, 16, 64), (stride, 0, 64, 1), at) for at in (0, 1024))
    k.copy_(normal(*k.shape, seed=1)), v.copy_(normal(*k.shape, seed=2))
    q, table = normal(1, 2, 1, 64, device=device), torch.tensor([[2, 0]], device=device).int()
    result = lab.decode_attention(q, k, v, block_table=table)
    assert_right(result, expected_decode(q, gathered(k, table), gathered(v, table)))


def test_nothing_to_read(device):
    q, k, v = qkv(16, device=device)
    table = torch.zeros(2, 0, dtype=torch.int32, device=device)
    assert not checked(lab.decode_attention, q, k, v, block_table=table).any()
    assert lab.decode_attention(q[:0], k, v, block_table=table.t()).shape == (0, 4, 1, 64)


def test_pages_cost_one_look_up_for_16_keys_and_no_copy():
    case = PagedCase(1, 768, 64, "fp16", heads=4, kv_heads=1)
    inputs, call = case.make_inputs("cpu"), case.bind(PAGED)
    shorter = case.resized(512).make_inputs("cpu")
    long, short = (lab.trace(call, *x, splits=1).global_load_sectors for x in (inputs, shorter))
    assert long - short == 256 * 2 * 128 // 32 + 256 // 16
    assert lab.peak_memory(call, *inputs, splits=1) == case.output_bytes


def bytes_of(cache):
    return torch.cat([cache.values.view(torch.uint8), cache.factors.view(torch.uint8)], -1)


@pytest.mark.parametrize(("symmetric", "id_type"), [(False, torch.int32), (True, torch.int64)])
def test_new_tokens_go_into_their_pages_and_nowhere_else(symmetric, id_type, device):
    x, positions = normal(2, 2, 21, 64, device=device), torch.tensor([14, 0], device=device)
    table = torch.tensor([[5, 0, 3], [1, 4, -1]], dtype=id_type, device=device)
    pool = lab.Fp8Cache.empty(7, 2, 16, 64, symmetric=symmetric, device=device)
    plain = lab.Fp8Cache.empty(2, 2, 48, 64, symmetric=symmetric, device=device)
    checked(lambda x: pool.write(x, positions, block_table=table), x)
    plain.write(x, positions)
    assert torch.equal(gathered(bytes_of(pool), table), bytes_of(plain))
    assert not bytes_of(pool)[[2, 6]].any()


def test_a_token_without_a_page_is_refused_on_the_host_and_dropped_in_the_kernel(
    device, monkeypatch
):
    x, positions = normal(2, 1, 2, 64, device=device), torch.tensor([15, 15], device=device)
    table = torch.tensor([[1, 2], [-1, 0]], dtype=torch.int32, device=device)
    pool = lab.Fp8Cache.empty(2, 1, 16, 64, device=device)
    if device == "cpu":
        with pytest.raises(lab.InputError, match=r"block_table\[0, 1\] is 2"):
            pool.write(x, positions, block_table=table)
        with pytest.raises(lab.InputError, match="must fit in the cache's 32"):
            pool.write(x, positions + 16, block_table=table)
        assert not bytes_of(pool).any()
        monkeypatch.setattr(caching, "check_ids", lambda *args: None)
    checked(lambda x: pool.write(x, positions, block_table=table), x)
    assert pool.factors[:, 0, :, 0].nonzero().tolist() == [[0, 0], [1, 15]]


@all_checked
@EACH_KIND
def test_the_registered_op_takes_every_option(keep):
    q, k, v = qkv(40)
    *pools, table = in_pages(k, v, [0, 0], [40, 40], 16)
    options = dict(window=9, softcap=2.0, sinks=normal(4), block_table=table)
    arguments = (q, *map(keep, pools), torch.tensor([40, 20]))
    with torch.autocast("cpu", torch.float16):
        dispatched = lab.decode_attention(*arguments, **options)
    assert torch.equal(dispatched, lab.decode_attention(*arguments, **options))


@pytest.mark.gpu
@pytest.mark.parametrize("fp8", [False, True])
@pytest.mark.parametrize(
    ("batch", "length", "kv_heads", "page_size"),
    [(1, 100_003, 8, 16), (40, 1500, 2, 256), (40, 3000, 1, 16), (9000, 3, 8, 16)],
)
def test_large_caches(batch, length, kv_heads, page_size, fp8):
    case = PagedCase(batch, length, 64, "fp16", fp8, 64, kv_heads, page_size)
    inputs = case.make_inputs("cuda")
    assert_right(case.bind(lab.decode_attention)(*inputs), case.expected(*inputs))


@pytest.mark.gpu
def test_one_graph_serves_a_table_that_grows():
    q, new_k, new_v = qkv(1, 128, device="cuda")
    pools = [lab.Fp8Cache.empty(9, 2, 16, 128, device="cuda") for _ in range(2)]
    plain = [lab.Fp8Cache.empty(2, 2, 64, 128, device="cuda") for _ in range(2)]
    table = torch.full((2, 4), -1, dtype=torch.int32, device="cuda")
    lens = torch.zeros(2, dtype=torch.int64, device="cuda")

    def step():
        for pool, cache, new in zip(pools, plain, (new_k, new_v), strict=True):
            pool.write(new, lens, block_table=table), cache.write(new, lens)
        return lab.decode_attention(q, *pools, lens.add_(1), block_table=table)

    table[:, 0] = torch.tensor([8, 3])
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = step()
    for token in range(1, 40):
        if token % 16 == 0:
            table[:, token // 16] = table[:, token // 16 - 1] - 1
        for tensor in (q, new_k, new_v):
            tensor.normal_()
        graph.replay()
        assert_right(out, expected_decode(q, *plain, lens))


def test_bad_input_is_named():
    q, k, v = qkv(16)
    table = torch.zeros(2, 3, dtype=torch.int32)
    refusals = {
        "power of two from 16": (k[:, :, :8], v[:, :, :8], table),
        "page_size is a power of two": (*qkv(24)[1:], table),
        "v has shape .* must have shape": (k, v[:1], table),
        "block_table is torch.float32": (k, v, table.float()),
        r"shape \[2, pages per sequence\]": (k, v, table[:1]),
        "block_table is a list": (k, v, table.tolist()),
        "block_table is on meta": (k, v, table.to("meta")),
        "has no pages": (k[:0], v[:0], table),
        "sizes stop at": (k, v, table[:, :1].expand(2, 2**27)),
    }
    for message, (*pools, ids) in refusals.items():
        with pytest.raises(lab.InputError, match=message):
            lab.decode_attention(q, *pools, block_table=ids)
    with pytest.raises(lab.InputError, match="attention/paged needs a block_table"):
        PAGED(q, k, v)
