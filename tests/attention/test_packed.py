"""Packed sequences, each against float64 on that sequence alone."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.families.attention.forward import packing
from tests.attention.masks import KERNELS, Pair, assert_each_sequence_right, offsets_of
from tests.attention.test_backward import nan_in_new_tensors  # noqa: F401
from tests.support import LAYOUTS, all_checked, assert_repeatable, full_on_cpu, laid_out, normal

LENGTHS = st.integers(0, 40) | st.sampled_from([0, 1, 64, 127, 129])


@pytest.fixture(params=KERNELS)
def pair(request, device):
    return Pair.or_skip(*request.param, device)


@pytest.fixture
def unread(monkeypatch):
    """Only the kernels see the offsets, on the emulator too."""
    monkeypatch.setattr(packing, "is_out_of_reach", lambda offsets: True)


def run(pair, inputs, q_offsets, k_offsets, **options):
    offsets = dict(cu_seqlens_q=q_offsets.to(pair.device), cu_seqlens_k=k_offsets.to(pair.device))
    return pair.run(*inputs, **offsets, **options)


def check(pair, q_lengths, k_lengths, head_dim=64, layouts=("plain",) * 4, heads=(2, 1), **options):
    inputs = pair.inputs(sum(q_lengths), sum(k_lengths), head_dim, heads=heads)
    inputs = [*map(laid_out, inputs, layouts)]
    offsets = offsets_of(q_lengths), offsets_of(k_lengths)
    results = run(pair, inputs, *offsets, **options)
    assert_each_sequence_right(results, inputs, *(each.tolist() for each in offsets), **options)


def tokens(lengths, device, heads=(2, 1), dtype=torch.float16):
    """q, k and v as a model has them: slices of one projection."""
    fused = normal(sum(lengths), heads[0] + 2 * heads[1], 64, dtype=dtype, device=device)
    return fused.split([heads[0], heads[1], heads[1]], 1)


@settings(max_examples=8)
@given(
    lengths=st.lists(st.tuples(LENGTHS, LENGTHS), min_size=1, max_size=4),
    head_dim=st.sampled_from([33, 40, 64]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS, LAYOUTS),
    is_causal=st.booleans(),
)
def test_any_lengths_of_queries_and_keys(pair, lengths, head_dim, layouts, is_causal):
    check(pair, *zip(*lengths, strict=True), head_dim, layouts, is_causal=is_causal)


@pytest.mark.parametrize(
    ("q_lengths", "k_lengths"),
    [
        ([], []),
        ([0, 0], [0, 0]),
        ([3, 0], [0, 0]),
        ([0, 0], [0, 3]),
        ([1, 0, 1, 270, 0, 2], [1, 0, 1, 270, 0, 2]),
        ([128, 64, 128], [128, 64, 128]),
        ([0] * 290 + [2, 5] + [0] * 290 + [1], [0] * 290 + [4, 3] + [0] * 290 + [1]),
    ],
)
def test_empty_and_tiny_sequences_beside_long_ones(pair, q_lengths, k_lengths):
    check(pair, q_lengths, k_lengths, heads=(1, 1), is_causal=True)


@pytest.mark.parametrize("window", [1, 129, *full_on_cpu(64, 1000)])
def test_with_a_window_a_cap_and_sinks(pair, window):
    options = dict(is_causal=True, window=window, softcap=3.0, sinks=pair.sinks(1.5, -0.5))
    check(pair, [5, 0, 150, 1, 20], [9, 4, 170, 1, 0], **options)


@pytest.mark.full
@pytest.mark.parametrize("head_dim", [8, 80, 128, 160, 256])
def test_any_head_dim(pair, head_dim):
    check(pair, [5, 140, 20], [5, 140, 20], head_dim, heads=(1, 1), is_causal=True)


@pytest.mark.parametrize("is_causal", [False, True])
def test_nan_in_one_sequence_changes_no_bit_of_another(pair, is_causal):
    offsets = offsets_of([10, 30, 100, 20, 7])
    inputs = pair.inputs(167, 167)
    clean = run(pair, inputs, offsets, offsets, is_causal=is_causal)
    spoilt = torch.zeros(167, dtype=torch.bool, device=pair.device)
    spoilt[10:40] = spoilt[140:160] = True
    inputs = [x.masked_fill(spoilt[:, None], math.nan) for x in inputs]
    results = run(pair, inputs, offsets, offsets, is_causal=is_causal)
    for result, wanted in zip(results, clean, strict=True):
        assert torch.equal(result[:, :, ~spoilt], wanted[:, :, ~spoilt])


@pytest.mark.parametrize(
    ("given_offsets", "clamped"),
    [
        ([20, 50, 60], [20, 50, 60]),
        ([-7, 50, 30, 2**31 - 1, 4], [0, 50, 50, 90, 90]),
        ([0, 2**32 + 5, -(2**40)], [0, 90, 90]),
        ([90, 0], [90, 90]),
    ],
)
def test_offsets_on_the_gpu_are_clamped_and_other_tokens_get_zeros(
    pair, unread, given_offsets, clamped
):
    offsets = torch.tensor(given_offsets)
    offsets = offsets.int() if offsets.max() < 2**31 else offsets
    inputs = pair.inputs(90, 90)
    outside = [*range(clamped[0]), *range(clamped[-1], 90)]
    for x in inputs:
        x[:, :, outside] = math.nan
    results = run(pair, inputs, offsets, offsets, is_causal=True)
    assert_each_sequence_right(results, inputs, clamped, clamped, is_causal=True)
    assert not any(each[:, :, outside].any() for each in results)


def step(q, k, v, sinks, offsets):
    options = dict(is_causal=True, window=30, softcap=3.0, sinks=sinks)
    return lab.packed_attention(q, k, v, offsets, offsets, **options)


def with_gradients(fn, inputs, offsets):
    sinks = torch.ones(inputs[0].shape[1], device=inputs[0].device)
    leaves = [x.detach().requires_grad_() for x in (*inputs, sinks)]
    out = fn(*leaves, offsets)
    return out.detach(), *torch.autograd.grad(out.sum(), leaves)


def assert_step_right(results, inputs, lengths):
    batched = [x.transpose(0, 1)[None] for x in (*results[:4], torch.ones_like(inputs[0]), *inputs)]
    offsets, sinks = offsets_of(lengths).tolist(), torch.ones_like(results[4])
    options = dict(is_causal=True, window=30, softcap=3.0, sinks=sinks)
    assert_each_sequence_right([*batched[:4], results[4]], batched[4:], offsets, offsets, **options)


@all_checked
@pytest.mark.parametrize("kind", ["list", "host", "int16", "strided"])
def test_the_op_and_its_gradients_with_any_kind_of_offsets(device, kind):
    lengths = [40, 0, 1, 25]
    offsets = {
        "list": offsets_of(lengths).tolist(),
        "host": offsets_of(lengths),
        "int16": offsets_of(lengths, device, torch.int16),
        "strided": offsets_of(lengths, device).repeat_interleave(2)[::2],
    }[kind]
    inputs = tokens(lengths, device)
    results = with_gradients(step, inputs, offsets)
    assert results[0].is_contiguous()
    assert_step_right(results, inputs, lengths)


@all_checked
def test_compiled_and_under_autocast_it_gives_the_eager_bits(device):
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")
    lowered = torch.autocast(device, dtype=torch.float16)(step)
    for lengths in ([40, 0, 25], [7, 9, 11, 30]):
        inputs, offsets = tokens(lengths, device), offsets_of(lengths, device)
        eager = with_gradients(step, inputs, offsets)
        assert all(map(torch.equal, with_gradients(compiled, inputs, offsets), eager))
    results = with_gradients(lowered, [x.float() for x in inputs], offsets)
    assert all(torch.equal(a.float(), b.float()) for a, b in zip(results, eager, strict=True))


@all_checked
def test_the_registered_op_passes_opcheck(device):
    q, k, v = (x.transpose(0, 1)[None].clone().requires_grad_() for x in tokens([9, 11], device))
    sinks, offsets = torch.ones(2, device=device, requires_grad=True), offsets_of([9, 11], device)
    arguments = (q, k, v, None, None, None, True, 0, 30, 3.0, sinks, offsets, offsets)
    torch.library.opcheck(torch.ops.llmspeed_lab.flash_attention.default, arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(cu_seqlens_q=[1, 4, 9]), "cu_seqlens_q runs from 1 to 9"),
        (dict(cu_seqlens_k=[0, 4, 8]), "must run from 0 to the number of tokens, 9"),
        (dict(cu_seqlens_k=[0, 12, 9]), r"cu_seqlens_k\[2\] is 9, but may not fall below 12"),
        (dict(cu_seqlens_k=[0, 9]), r"cu_seqlens_k has shape \[2\], but must have shape \[3\]"),
        (dict(cu_seqlens_q=[]), "where each sequence begins"),
        (dict(cu_seqlens_q=[0, 4.0, 9]), "must be a list of integers"),
        (dict(cu_seqlens_q=[0, 10**30, 9]), "must be a list of integers"),
        (dict(cu_seqlens_q=None), "must be a list of integers"),
        (dict(cu_seqlens_q=torch.tensor([0.0, 4, 9])), "cu_seqlens_q is torch.float32"),
        (dict(cu_seqlens_q=torch.tensor([[0, 4, 9]])), r"with shape \[1, 3\]"),
        (dict(q=normal(1, 9, 2, 64)), r"must have 3 dimensions: \[tokens, heads, head_dim\]"),
        (dict(k=normal(9, 1, 32)), r"k has shape \[9, 1, 32\], but must have q's head_dim"),
        (dict(v=normal(8, 1, 64)), r"v has shape \[8, 1, 64\], but must have k's shape"),
        (dict(v=None), "v is a NoneType"),
        (dict(window=4), "needs is_causal=True"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = dict(zip("qkv", tokens([4, 5], "cpu"), strict=True))
    arguments |= dict(cu_seqlens_q=[0, 4, 9], cu_seqlens_k=[0, 4, 9])
    with pytest.raises(lab.InputError, match=message):
        lab.packed_attention(**arguments | changes)


def test_the_emulator_goes_by_the_true_lengths():
    q = normal(4096, 1, 64)
    with pytest.raises(lab.InputError, match="too big for the emulator"):
        lab.packed_attention(q, q, q, [0, 4090, 4096], [0, 4090, 4096])


@pytest.mark.gpu
def test_nothing_waits_for_the_gpu_and_a_graph_follows_new_offsets():
    before, after = [300, 0, 700, 24], [1, 900, 123, 0]
    inputs, offsets = tokens(before, "cuda"), offsets_of(before, "cuda")
    with_gradients(step, inputs, offsets)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with_gradients(step, inputs, offsets)
        with_gradients(step, inputs, offsets_of(before))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = with_gradients(step, inputs, offsets)
    for lengths in (before, after):
        offsets.copy_(offsets_of(lengths))
        graph.replay()
        assert_step_right(results, inputs, lengths)


@pytest.mark.gpu
def test_many_sequences_beside_a_far_longer_one_fill_the_gpu_and_repeat():
    lengths = [*itertools.islice(itertools.cycle([1, 130, 0, 37, 256]), 60), 5000, 3]
    inputs, offsets = tokens(lengths, "cuda", heads=(12, 3)), offsets_of(lengths, "cuda")
    assert_step_right(with_gradients(step, inputs, offsets), inputs, lengths)
    assert_repeatable(lambda: lab.packed_attention(*inputs, offsets, offsets, is_causal=True))
