"""attention/backward's three kernels against float64, element by element."""

import functools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.attention.backward.case import BackwardCase, expected_gradients
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.backward.units import Units, choose_units
from llmspeed_lab.jit.kernel import EmulatedKernel
from llmspeed_lab.jit.target import target_for
from llmspeed_lab.measure.accuracy import judge
from tests.attention.test_attention import BOUNDS, LENGTHS, qkv
from tests.support import (
    LAYOUTS,
    all_checked,
    assert_repeatable,
    assert_right,
    checked,
    laid_out,
    normal,
)

FULL = pytest.mark.full


def kernel(units, dtype, *marks):
    return pytest.param((units, dtype), id=f"{units.name}-{DTYPE_NAMES[dtype]}", marks=marks)


@pytest.fixture(
    params=[
        kernel(Units.CUDA_CORES, torch.float32),
        kernel(Units.MMA, torch.float16),
        kernel(Units.WGMMA, torch.float16),
        kernel(Units.CUDA_CORES, torch.bfloat16, FULL),
        kernel(Units.MMA, torch.bfloat16, FULL),
        kernel(Units.WGMMA, torch.bfloat16, FULL),
    ]
)
def rig(request, device):
    units, dtype = request.param
    if units > best_units(dtype, device):
        pytest.skip("this architecture lacks the instruction")
    return Rig(units, dtype, device)


@pytest.fixture(autouse=True)
def nan_in_new_tensors():
    """In its deterministic mode PyTorch fills `empty`, so an unwritten gradient shows."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    yield
    torch._C._set_deterministic_algorithms(False)


def best_units(dtype, device):
    problem = BackwardCase(1, 1, 1, 64, DTYPE_NAMES[dtype]).problem
    return choose_units(problem, target_for(torch.empty(0, device=device).device))


class Rig:
    """One kernel, on one dtype and device. With no units, the one that the stage chooses."""

    def __init__(self, units, dtype, device, **tunables):
        self.units, self.dtype, self.device = units, dtype, device
        self.tunables = tunables | ({} if units is None else {"units": units})

    def inputs(self, q_len, kv_len, head_dim=64, **sizes):
        q, k, v = qkv(q_len, kv_len, head_dim, self.dtype, self.device, **sizes)
        return normal(*q.shape, dtype=self.dtype, device=self.device, seed=9), q, k, v

    def bounds(self, *numbers):
        return torch.tensor(numbers, device=self.device)

    def run(self, grad_out, q, k, v, grad_lse=None, **mask):
        out, lse = lab.flash_attention(q, k, v, return_lse=True, **mask)
        stage = functools.partial(BACKWARD, grad_lse=grad_lse, **mask, **self.tunables)
        return checked(stage, grad_out, q, k, v, out, lse)

    def check(self, *inputs, **mask):
        gradients = self.run(*inputs, **mask)
        for gradient, expected in zip(gradients, expected_gradients(*inputs, **mask), strict=True):
            assert_right(gradient, expected)
        return gradients


@settings(max_examples=12)
@given(
    lengths=st.tuples(LENGTHS, LENGTHS),
    head_dim=st.sampled_from([33, 40, 64]),
    heads=st.sampled_from([(1, 1), (2, 1), (2, 2)]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS, LAYOUTS),
    scale=st.sampled_from([None, 0.3, -0.2, 0.0]),
    offset=st.none() | st.integers(-20, 80),
    bounds=st.tuples(BOUNDS, BOUNDS),
    through_lse=st.booleans(),
)
def test_any_shape_layout_and_mask(
    rig, lengths, head_dim, heads, layouts, scale, offset, bounds, through_lse
):
    inputs = list(map(laid_out, rig.inputs(*lengths, head_dim, batch=2, heads=heads), layouts))
    starts, lens = (each and rig.bounds(*each) for each in bounds)
    grad_lse = normal(2, lengths[0], heads[0], dtype=torch.float32, device=rig.device).mT
    rig.check(
        *inputs,
        scale=scale,
        is_causal=offset is not None,
        causal_offset=offset or 0,
        kv_starts=None if starts is None else starts // 4,
        kv_lens=lens,
        grad_lse=grad_lse if through_lse else None,
    )


def test_more_steps_than_stages_and_several_groups_of_heads(rig):
    rig.check(*rig.inputs(330, 40, heads=(2, 1)))
    rig.check(*rig.inputs(20, 700), is_causal=True, causal_offset=650)
    rig.check(*rig.inputs(9, 9, batch=3, heads=(3, 3)), is_causal=True)


@all_checked
@pytest.mark.parametrize("head_dim", [100, 255])
def test_wide_heads(head_dim, device):
    rig = Rig(None, torch.float16, device)
    rig.check(*rig.inputs(70, 75, head_dim), is_causal=True, causal_offset=5)


@FULL
@pytest.mark.parametrize("head_dim", [1, 8, 80, 100, 128, 160, 255, 256])
def test_any_head_dim(rig, head_dim):
    inputs = rig.inputs(70, 75, head_dim)
    if rig.units == Units.WGMMA and head_dim > 128:
        with pytest.raises(lab.InputError, match="units is 2, but can be at most 1"):
            rig.run(*inputs)
    else:
        rig.check(*inputs, is_causal=True, causal_offset=5)


@pytest.mark.parametrize(
    ("arch", "dtype", "head_dim"),
    [
        pytest.param(arch, dtype, dim, marks=() if (arch, dtype, dim) == (75, "fp16", 64) else FULL)
        for arch in (75, 86)
        for dtype in ("fp16", "bf16", "fp32")
        for dim in (64, 96, 128, 192, 256)
    ],
)
def test_the_tiles_of_older_architectures(arch, dtype, head_dim, imitate):
    imitate(arch)
    case = BackwardCase(1, 2, 70, head_dim, dtype, causal=True, group=2, token_major=True)
    inputs = case.make_inputs("cpu")
    assert_right(checked(case.bind(BACKWARD), *inputs), case.expected(*inputs))


@FULL
@pytest.mark.parametrize(
    "tiles",
    [
        (Units.CUDA_CORES, 16, 64, 16, 64, 1, 2),
        (Units.MMA, 128, 128, 32, 16, 3, 2),
        (Units.WGMMA, 192, 64, 64, 80, 1, 2),
        (Units.WGMMA, 64, 96, 192, 32, 3, 2),
    ],
)
def test_other_tiles(tiles, device):
    if tiles[0] > best_units(torch.float16, device):
        pytest.skip("this architecture lacks the instruction")
    rig = Rig(None, torch.float16, device, **dict(zip(BACKWARD.tunables, tiles, strict=True)))
    mask = dict(is_causal=True, causal_offset=9, kv_starts=rig.bounds(3), kv_lens=rig.bounds(205))
    rig.check(*rig.inputs(200, 220, heads=(2, 1)), **mask)


def test_a_query_that_sees_no_key_has_no_effect(rig):
    inputs = rig.inputs(70, 70)
    grad_lse = torch.full((1, 1, 70), math.nan, device=rig.device)  # as -inf - -inf leaves behind
    masks = [{"kv_lens": rig.bounds(0)}, {"kv_lens": rig.bounds(-(2**40))}]
    masks += [{"kv_starts": rig.bounds(2**40)}, {"is_causal": True, "causal_offset": -(2**40)}]
    for mask in masks:
        assert not any(gradient.any() for gradient in rig.run(*inputs, grad_lse, **mask))


def test_empty_inputs(device):
    for sizes in [(0, 5), (5, 0)]:
        q, k, v = inputs = qkv(*sizes, device=device)
        gradients = BACKWARD(q, q, k, v, *lab.flash_attention(q, k, v, return_lse=True))
        assert all(map(torch.equal, gradients, map(torch.zeros_like, inputs)))


def test_padding_does_not_leak(rig):
    grad_out, q, k, v = rig.inputs(40, 150, batch=2)
    starts, lens = rig.bounds(0, 70).int(), rig.bounds(67, 2**20).int()
    keys = torch.arange(150, device=rig.device)
    unseen = ((keys < starts[:, None]) | (keys >= lens[:, None]) | (keys >= 140))[:, None, :, None]
    mask = dict(is_causal=True, causal_offset=100, kv_starts=starts, kv_lens=lens)
    zeros = rig.check(grad_out, q, k.masked_fill(unseen, 0), v.masked_fill(unseen, 0), **mask)
    nans = rig.run(grad_out, q, *(x.masked_fill(unseen, math.nan) for x in (k, v)), **mask)
    assert all(map(torch.equal, zeros, nans))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 1, 1, 64), (1, 2, 65, 1), (2, 1, 65, 64)])
def test_a_broadcast_gradient(rig, shape):
    grad_out, q, k, v = rig.inputs(65, 63, batch=2, heads=(2, 1))
    rig.check(grad_out.flatten()[: math.prod(shape)].view(shape).expand_as(q), q, k, v)


def test_huge_scores(rig):
    """Their lse is rounded by up to 0.016, and the weights are off by about as much."""
    grad_out, q, k, v = rig.inputs(3, 100)
    grad_v = rig.run(grad_out, q.fill_(200), k.fill_(-200), v)[2]
    shared_evenly = grad_out.double().sum(2, keepdim=True).expand_as(v) / 100
    torch.testing.assert_close(grad_v.double(), shared_evenly, rtol=0.06, atol=1e-3)
    for size in (49152, -49152, 30720, -30720):
        gradients = rig.run(grad_out / 4096, q.fill_(size), k.fill_(-49152), v)
        assert all(gradient.isfinite().all() for gradient in gradients)


def test_an_overflow_reaches_every_gradient(rig):
    """That is how GradScaler learns of it."""
    grad_out, q, k, v = rig.inputs(20, 30)
    grad_out[0, 0, 7, 3] = math.inf
    assert not any(gradient.isfinite().all() for gradient in rig.run(grad_out, q, k, v))


@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_offsets_past_32_bits(rig, dimension):
    torch._C._set_deterministic_algorithms(False)  # or the whole buffer would be filled
    stride = 2**30 + 8
    shape, strides = [1, 1, 2, 64], [0, 0, 256, 1]
    shape[dimension], strides[dimension] = 3, stride
    buffer = torch.empty(2 * stride + 512, dtype=rig.dtype, device=rig.device)
    inputs = [buffer.as_strided(shape, strides, 64 * place) for place in range(4)]
    for seed, tensor in enumerate(inputs):
        tensor.copy_(normal(*shape, seed=seed))
    rig.check(*inputs)


@pytest.mark.gpu
def test_more_heads_than_a_grids_second_dimension_has():
    rig = Rig(None, torch.float16, "cuda")
    rig.check(*rig.inputs(2, 3, 8, batch=66_000))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_the_same_bits_on_any_stream_and_in_a_graph(dtype):
    case = BackwardCase(2, 4, 777, 128, dtype, causal=True, group=2)
    inputs, call = case.make_inputs("cuda"), case.bind(BACKWARD)
    assert_repeatable(lambda: call(*inputs))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = call(*inputs)
    for tensor in inputs:
        tensor.normal_()
    graph.replay()
    assert torch.equal(replayed, call(*inputs))
    assert_right(replayed, case.expected(*inputs))


@pytest.mark.parametrize("causal", [False, True])
def test_the_error_is_at_most_twice_sdpas(rig, causal):
    case = BackwardCase(1, 2, 256, 64, DTYPE_NAMES[rig.dtype], causal, group=2)
    inputs = case.make_inputs(rig.device)
    exact = case.expected(*inputs).exact
    results = case.bind(BACKWARD)(*inputs, units=rig.units), case.pytorch(*inputs)
    ours, theirs = ((result - exact).split([2, 1, 1], 1) for result in results)
    for our_error, their_error in zip(ours, theirs, strict=True):
        assert our_error.norm() <= 2 * their_error.norm()


def test_a_models_layout_is_kept_and_memory_is_linear(device):
    case = BackwardCase(2, 4, 40, 64, group=2, token_major=True)
    q, k, v, grad_out = case.make_inputs(device)
    inputs = (grad_out, q, k, v, *lab.flash_attention(q, k, v, return_lse=True))
    assert [x.stride() for x in BACKWARD(*inputs)] == [x.stride() for x in (q, k, v)]
    assert lab.peak_memory(BACKWARD, *inputs) == case.output_bytes + 8 * 2 * 4 * 40


def test_the_reference_agrees_with_autograd_in_float64():
    q, k, v = (x.requires_grad_() for x in qkv(9, 14, 8, torch.float64, batch=2, heads=(4, 2)))
    seen = torch.ones(2, 1, 9, 14, dtype=torch.bool).tril(5)
    seen[0, :, :, :2] = seen[1, :, :, 9:] = False
    out = sdpa(q, k, v, seen, scale=0.3, enable_gqa=True)
    lse = (0.3 * q @ k.repeat_interleave(2, 1).mT).masked_fill(~seen, -math.inf).logsumexp(-1)
    grad_out, grad_lse = (normal(*x.shape, dtype=x.dtype, seed=9) for x in (out, lse))
    mask = dict(causal_offset=5, kv_starts=torch.tensor([2, 0]), kv_lens=torch.tensor([14, 9]))
    ours = expected_gradients(grad_out, q, k, v, 0.3, True, grad_lse=grad_lse, **mask)
    theirs = torch.autograd.grad((out, lse), (q, k, v), (grad_out, grad_lse))
    torch.testing.assert_close([each.exact for each in ours], list(theirs))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_tolerance_notices_one_missing_key(dtype):
    inputs = Rig(None, dtype, "cpu").inputs(100, 100)
    wrong = expected_gradients(*inputs, kv_lens=torch.tensor([99]))
    for mistaken, expected in zip(wrong, expected_gradients(*inputs), strict=True):
        assert (judge(mistaken.exact.to(dtype), expected).ratios[:, :, :99] > 1).any()


@pytest.mark.parametrize(
    ("message", "change"),
    [
        (r"grad_out has shape \[1, 1, 3, 64\]", {"grad_out": normal(1, 1, 3, 64)}),
        ("out is torch.float32, but must be", {"out": normal(1, 1, 4, 64).float()}),
        ("lse is torch.float16, but must be", {"lse": normal(1, 1, 4)}),
        ("lse is a NoneType", {"lse": None}),
        (r"grad_lse has shape \[4\]", {"grad_lse": normal(4).float()}),
        ("lse is on meta", {"lse": torch.empty(1, 1, 4, device="meta")}),
        ("q requires a gradient", {"q": normal(1, 1, 4, 64).requires_grad_()}),
        ("too big for the emulator", dict.fromkeys("kv", normal(64).expand(1, 1, 10**6, 64))),
    ],
)
def test_bad_input_is_refused_before_any_launch(message, change, monkeypatch):
    monkeypatch.setattr(EmulatedKernel, "launch", lambda *_: pytest.fail("a kernel was launched"))
    good = dict.fromkeys(("grad_out", "q", "k", "v", "out"), normal(1, 1, 4, 64))
    with pytest.raises(lab.InputError, match=message):
        BACKWARD(**good | {"lse": torch.zeros(1, 1, 4)} | change)
