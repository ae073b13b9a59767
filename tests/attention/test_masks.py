"""Windows, soft caps and sinks, forward and backward, against float64."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.core.observers import observing
from llmspeed_lab.families.attention.backward.case import expected_gradients
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.reference import expected_attention
from tests.attention.masks import KERNELS, STAGES, Pair
from tests.attention.test_attention import BOUNDS, LENGTHS, qkv
from tests.attention.test_backward import nan_in_new_tensors  # noqa: F401
from tests.support import LAYOUTS, all_checked, assert_right, full_on_cpu, laid_out, normal

FULL = pytest.mark.full
ALL_THREE = dict(is_causal=True, window=40, softcap=3.0)


@pytest.fixture(params=KERNELS)
def pair(request, device):
    return Pair.or_skip(*request.param, device)


def by_definition(q, k, v, offset, window, softcap, sinks):
    """One query at a time, sharing nothing with the reference."""
    rows = []
    for i in range(q.shape[2]):
        seen = [j for j in range(k.shape[2]) if i + offset - window < j <= i + offset]
        scores = q[:, :, i : i + 1] @ k[:, :, seen].mT / math.sqrt(q.shape[3])
        weights = (softcap * torch.tanh(scores / softcap)).exp()
        total = weights.sum(-1, keepdim=True) + sinks.exp().view(-1, 1, 1)
        rows.append(weights / total @ v[:, :, seen])
    return torch.cat(rows, 2)


@pytest.mark.parametrize("offset", [-3, 0, 9, 21])
def test_the_reference_is_the_definition(offset, monkeypatch):
    for module in ("forward.reference", "backward.case"):  # a few queries at a time
        monkeypatch.setattr(f"llmspeed_lab.families.attention.{module}._SCORES_AT_ONCE", 200)
    leaves = [*qkv(14, 23, 8, torch.float64, batch=2, heads=(2, 2)), torch.tensor([0.5, -1.0])]
    q, k, v, sinks = leaves = [x.double().requires_grad_() for x in leaves]
    out, grad_out = by_definition(q, k, v, offset, 5, 1.5, sinks), normal(*q.shape).double()
    options = dict(is_causal=True, causal_offset=offset, window=5, softcap=1.5, sinks=sinks)
    torch.testing.assert_close(expected_attention(q, k, v, **options).exact, out)
    gradients = [each.exact for each in expected_gradients(grad_out, q, k, v, **options)]
    torch.testing.assert_close(gradients, list(torch.autograd.grad(out, leaves, grad_out)))


@pytest.mark.parametrize("offset", [0, 37, -20])
def test_each_query_sees_exactly_its_window(pair, offset):
    """With equal scores, a row is the mean of its values: here, of ones at every 64th key."""
    keys = torch.arange(270, device=pair.device)
    v = torch.nn.functional.one_hot(keys % 64).to(pair.dtype)[None, None]
    queries = keys[:140, None] + offset + 130 * (offset > 0)
    for window in (1, 2, 31, 32, 33, 63, 64, 65, 127, 128, 129, 269, 270, 271, 10**12):
        mask = dict(is_causal=True, causal_offset=int(queries[0]), window=window)
        out = STAGES[pair.units](torch.zeros_like(v[:, :, :140]), v, v, **mask)
        seen = ((queries - window < keys) & (keys <= queries)).double()
        counts = out[0, 0].double() * seen.sum(1, keepdim=True)
        assert torch.equal(counts.round(), seen @ v[0, 0].double()), window


@pytest.mark.parametrize("window", [1, 63, 64, 65, 129, *full_on_cpu(127, 128, 1000)])
def test_the_windows_edge_with_offsets_and_padding(pair, window):
    grad_out, q, k, v = pair.inputs(140, 200, batch=2)
    for x in (k, v):
        x[1, :, :19] = x[1, :, 171:] = math.nan
    bounds = dict(kv_starts=pair.bounds(0, 19), kv_lens=pair.bounds(200, 171))
    pair.check(grad_out, q, k, v, is_causal=True, causal_offset=60, window=window, **bounds)


@pytest.mark.parametrize(("offset", "window"), [(60, 30), (10**15, 10**15 - 20), (10**15, 7)])
def test_a_window_may_end_past_the_last_key(pair, offset, window):
    pair.check(*pair.inputs(40, 50), is_causal=True, causal_offset=offset, window=window)


def test_keys_that_have_left_every_window_are_never_read(pair):
    grad_out, q, k, v = pair.inputs(70, 300)
    mask = dict(is_causal=True, causal_offset=230, window=50)
    clean = pair.check(grad_out, q, k, v, **mask)
    k[:, :, :181] = v[:, :, :181] = math.nan
    assert all(map(torch.equal, pair.run(grad_out, q, k, v, **mask), clean))


@settings(max_examples=10)
@given(
    lengths=st.tuples(LENGTHS, LENGTHS),
    head_dim=st.sampled_from([33, 40, 64]),
    kv_heads=st.sampled_from([1, 2]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS, LAYOUTS),
    scale=st.sampled_from([None, 0.3, -0.2, 0.0]),
    offset=st.integers(-20, 80),
    window=st.integers(1, 140),
    softcap=st.sampled_from([0.5, 5.0, 50.0]),
    lens=BOUNDS,
)
def test_all_three_on_any_shape(
    pair, lengths, head_dim, kv_heads, layouts, scale, offset, window, softcap, lens
):
    inputs = pair.inputs(*lengths, head_dim, batch=2, heads=(2, kv_heads))
    pair.check(
        *map(laid_out, inputs, layouts),
        grad_lse=normal(2, 2, lengths[0], dtype=torch.float32, device=pair.device),
        scale=scale,
        is_causal=True,
        causal_offset=offset,
        kv_lens=lens and pair.bounds(*lens),
        window=window,
        softcap=softcap,
        sinks=pair.sinks(1.5, -0.5),
    )


@FULL
@pytest.mark.parametrize(
    "names",
    [*itertools.combinations(["window", "softcap", "sinks"], 2), ["softcap"], ["sinks"]],
    ids="+".join,
)
def test_each_other_combination(pair, names):
    options = ALL_THREE | {"sinks": pair.sinks(1.5, -0.5)}
    chosen = {name: options[name] for name in names}
    pair.check(*pair.inputs(150, 150, heads=(2, 1)), is_causal="window" in names, **chosen)


@FULL
@pytest.mark.parametrize("head_dim", [8, 80, 128, 160, 256])
def test_all_three_at_any_head_dim(pair, head_dim):
    pair.check(*pair.inputs(140, 140, head_dim), **ALL_THREE, sinks=pair.sinks(0.5))


@pytest.mark.parametrize(
    ("softcap", "size"), [(50, 3), (50, 6), (50, 200), (1e4, 1), (1e4, 60), (1e30, 2), (1e-12, 1)]
)
def test_a_cap_is_accurate_from_tiny_scores_to_saturated_ones(pair, softcap, size):
    """A tanh of 11 bits fails the first two. One by exp alone fails the wide caps."""
    grad_out, q, k, v = pair.inputs(48, 70)
    q[:, :, ::3] *= size  # beside rows of small scores, in the same warp
    every_key = dict(is_causal=True, causal_offset=70, window=200)
    options = every_key | {"softcap": softcap, "sinks": pair.sinks(-math.inf)}
    pair.check(grad_out, q, k * size, v, **options)


@all_checked
@pytest.mark.parametrize("sink", [-math.inf, -300.0, 0.0, 14.0, 300.0])
def test_sinks_of_any_size_and_queries_that_see_nothing_else(pair, sink):
    options = ALL_THREE | {"causal_offset": -5, "sinks": pair.sinks(sink)}
    _, q, k, v = inputs = pair.inputs(70, 70)
    out, *_ = pair.check(*inputs, **options)
    _, lse = STAGES[pair.units](q, k, v, return_lse=True, **options)
    assert not out[:, :, :5].any()
    assert lse[0, 0, :5].tolist() == [sink] * 5


@all_checked
def test_with_no_keys_a_sink_still_has_the_gradient_of_lse(pair):
    grad_lse = normal(1, 1, 9, dtype=torch.float32, device=pair.device)
    *_, dsinks = pair.run(*pair.inputs(9, 0), grad_lse, **ALL_THREE, sinks=pair.sinks(2.0))
    torch.testing.assert_close(dsinks, grad_lse.sum((0, 2)))


@pytest.mark.parametrize("units", STAGES, ids=lambda units: units.name)
def test_loads_grow_with_the_length_and_not_with_its_square(units):
    def loaded(length):
        q, k, v = qkv(length, length, dtype=torch.float16 if units else torch.float32)
        return lab.trace(STAGES[units], q, k, v, is_causal=True, window=64).global_load_bytes

    short, middle, long = (loaded(length) for length in (256, 384, 512))
    assert long - middle == middle - short


@all_checked
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_autograd_reaches_the_sinks_even_alone(device, dtype):
    q, k, v = qkv(50, 50, device=device, heads=(2, 1))
    sinks = torch.tensor([1.5, 0, -0.5], dtype=dtype, device=device)[::2].requires_grad_()
    grad_out = normal(*q.shape, device=device, seed=9)
    lab.flash_attention(q, k, v, **ALL_THREE, sinks=sinks).backward(grad_out)
    assert sinks.grad.dtype == dtype
    assert_right(sinks.grad, expected_gradients(grad_out, q, k, v, **ALL_THREE, sinks=sinks)[3])


@all_checked
def test_one_query_takes_the_options_too(device):
    q, k, v = qkv(1, 90, device=device, heads=(2, 1))
    options = ALL_THREE | {"causal_offset": 70, "sinks": torch.tensor([1.5, -0.5], device=device)}
    assert_right(lab.flash_attention(q, k, v, **options), expected_attention(q, k, v, **options))


@all_checked
def test_all_three_on_a_t4(device, imitate):
    imitate(75)
    q, k, v = (x.half() for x in qkv(90, 90, device=device, heads=(2, 1)))
    sinks = torch.tensor([1.5, -0.5], device=device)
    grad_out = normal(*q.shape, device=device, seed=9).half()
    leaves = [x.clone().requires_grad_() for x in (q, k, v, sinks)]
    out = lab.flash_attention(*leaves[:3], **ALL_THREE, sinks=leaves[3])
    assert_right(out.detach(), expected_attention(q, k, v, **ALL_THREE, sinks=sinks))
    wanted = expected_gradients(grad_out, q, k, v, **ALL_THREE, sinks=sinks)
    for gradient, expected in zip(torch.autograd.grad(out, leaves, grad_out), wanted, strict=True):
        assert_right(gradient, expected)
    last = q[:, :, -1:]
    decoded = lab.decode_attention(last, k, v, window=40, softcap=3.0, sinks=sinks)
    assert_right(
        decoded, expected_attention(last, k, v, **ALL_THREE, causal_offset=89, sinks=sinks)
    )


@all_checked
def test_compiled_and_under_autocast_it_gives_the_eager_bits(device):
    def step(q, k, v, sinks):
        return lab.flash_attention(q, k, v, **ALL_THREE, sinks=sinks)

    def results(fn, dtype):
        inputs = [x.to(dtype) for x in qkv(50, 50, device=device, heads=(2, 1))]
        leaves = [x.requires_grad_() for x in (*inputs, torch.tensor([1.5, -0.5], device=device))]
        out = fn(*leaves)
        return [x.float() for x in (out, *torch.autograd.grad(out.sum(), leaves))]

    eager = results(step, torch.float16)
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    assert all(map(torch.equal, results(compiled, torch.float16), eager))
    lowered = torch.autocast(device, dtype=torch.float16)(step)
    assert all(map(torch.equal, results(lowered, torch.float32), eager))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(window=8), "needs is_causal=True"),
        (dict(window=0, is_causal=True), "window is 0, but must be 1 key or more"),
        (dict(window=-1, is_causal=True), "window is -1"),
        (dict(window=True, is_causal=True), "window is True"),
        (dict(window=8.0, is_causal=True), "window is a float"),
        (dict(window=(8, 0), is_causal=True), "window is a tuple"),
        (dict(softcap=0), "softcap is 0, but must be from"),
        (dict(softcap=-50.0), "softcap is -50.0"),
        (dict(softcap=math.nan), "softcap is nan"),
        (dict(softcap=torch.tensor(50.0)), "softcap is a Tensor"),
        (dict(sinks=[0.0, 0.0]), "sinks is a list"),
        (dict(sinks=torch.zeros(1)), r"one float per query head: shape \[2\]"),
        (dict(sinks=torch.zeros(2, dtype=torch.int64)), "sinks is torch.int64"),
    ],
)
@pytest.mark.parametrize(("queries", "with_gradient"), [(1, False), (5, False), (5, True)])
def test_bad_options_are_named(options, message, queries, with_gradient):
    q, k, v = qkv(queries, 5, heads=(2, 1))
    with pytest.raises(lab.InputError, match=message):
        lab.flash_attention(q.requires_grad_(with_gradient), k, v, **options)


def test_sinks_on_another_device_are_refused():
    with pytest.raises(lab.InputError, match="sinks is on meta"):
        lab.flash_attention(*qkv(5, 5), sinks=torch.zeros(1, device="meta"))


@pytest.mark.parametrize("name", ["attention/naive", "attention/tiled"])
def test_the_stages_that_store_scores_refuse_the_options(name):
    with pytest.raises(lab.InputError, match="only the flash stages"):
        lab.stage(name)(*qkv(5, 5), softcap=50.0)


@all_checked
@pytest.mark.parametrize("fields", [dict(window=9), dict(window=9, documents=(20, 3, 1))])
def test_only_unmasked_pairs_count_as_work(fields):
    case = AttentionCase(1, 2, 50, 64, causal=True, **fields)
    starts = [max(start for start in case.offsets if start <= query) for query in range(50)]
    pairs = sum(min(query - start + 1, 9) for query, start in enumerate(starts))
    assert case.flops == 4 * 2 * 64 * pairs
    with observing((launches := []).append):
        case.bind(lab.stage("attention/flash_hopper"))(*case.make_inputs("cpu"))
    assert launches[0].work().flops == case.flops
