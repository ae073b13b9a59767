"""attention/backward's single pass: its results, its turns at dq, and when it is chosen."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import llmspeed_lab as lab
from llmspeed_lab.emulator.limits import without_work_limit
from llmspeed_lab.families.attention.backward.case import BackwardCase
from llmspeed_lab.families.attention.backward.ladder import BACKWARD
from llmspeed_lab.families.attention.backward.units import Units
from llmspeed_lab.families.attention.forward.problem import AttentionProblem
from llmspeed_lab.jit.target import Target, target_for
from tests.attention.test_attention import LENGTHS
from tests.attention.test_backward import Rig, best_units, nan_in_new_tensors  # noqa: F401
from tests.support import LAYOUTS, all_checked, assert_repeatable, assert_right, laid_out, normal

H100 = Target(torch.device("cuda"), 90, multiprocessors=132)
LONG = AttentionProblem(4, 16, 16, 4096, 4096, 128, torch.bfloat16)


@pytest.fixture
def rig(device):
    if best_units(torch.float16, device) < Units.WGMMA:
        pytest.skip("this architecture lacks the instruction")
    return Rig(Units.WGMMA, torch.float16, device, passes=1)


@pytest.fixture
def gpu():
    if not (target := target_for(torch.device("cuda", 0))).is_hopper:
        pytest.skip("this architecture lacks the instruction")
    return target


@settings(max_examples=8)
@given(
    lengths=st.tuples(LENGTHS, LENGTHS),
    head_dim=st.sampled_from([33, 64, 100, 128]),
    heads=st.sampled_from([(1, 1), (2, 1), (2, 2)]),
    layouts=st.tuples(LAYOUTS, LAYOUTS, LAYOUTS, LAYOUTS),
    scale=st.sampled_from([None, -0.2]),
    offset=st.none() | st.integers(-80, 80),
)
def test_any_shape_layout_and_offset(rig, lengths, head_dim, heads, layouts, scale, offset):
    inputs = list(map(laid_out, rig.inputs(*lengths, head_dim, heads=heads), layouts))
    mask = dict(is_causal=offset is not None, causal_offset=offset or 0)
    grad_lse = normal(1, heads[0], lengths[0], dtype=torch.float32, device=rig.device)
    rig.check(*inputs, scale=scale, grad_lse=grad_lse, **mask)


# The emulator has four multiprocessors, so these heads' tiles fall into several rounds.
@pytest.mark.parametrize(
    ("lengths", "head_dim", "heads", "offset"),
    [
        pytest.param((400, 300), 128, (2, 2), None, id="spaced out"),
        pytest.param((130, 650), 64, (2, 1), None, id="more tiles than steps or blocks"),
        pytest.param((270, 270), 128, (3, 3), 0, id="an odd head out"),
        pytest.param((330, 400), 64, (4, 2), -140, id="unseen keys, and blind queries"),
        pytest.param((70, 650), 128, (2, 2), 580, id="the last queries"),
    ],
)
def test_blocks_take_turns(rig, lengths, head_dim, heads, offset):
    mask = dict(is_causal=offset is not None, causal_offset=offset or 0)
    with without_work_limit():
        rig.check(*rig.inputs(*lengths, head_dim, heads=heads), **mask)


def test_keys_that_no_query_sees_have_no_effect(rig):
    """Nor have the rows past the last key, whose weights would overflow."""
    grad_out, q, k, v = rig.inputs(40, 150)
    mask = dict(is_causal=True, causal_offset=60)
    before = rig.check(grad_out, q, k, v, **mask)
    k[:, :, 100:] = v[:, :, 100:] = math.nan
    assert all(map(torch.equal, before, rig.run(grad_out, q, k, v, **mask)))
    assert not any(x.any() for x in rig.run(grad_out, q, k, v, is_causal=True, causal_offset=-99))

    grad_out, q, k, v = rig.inputs(3, 100)
    assert all(x.isfinite().all() for x in rig.run(grad_out, q.fill_(200), k.fill_(-200), v))


def test_an_overflow_reaches_every_gradient(rig):
    grad_out, q, k, v = rig.inputs(20, 150)
    grad_out[0, 0, 7, 3] = math.inf
    assert not any(gradient.isfinite().all() for gradient in rig.run(grad_out, q, k, v))


@pytest.mark.full
def test_sinks_and_bf16(rig):
    rig.dtype = torch.bfloat16
    sinks = normal(2, dtype=torch.float32, device=rig.device)
    rig.check(*rig.inputs(150, 150, 128, heads=(2, 1)), is_causal=True, sinks=sinks)


@all_checked
def test_it_allocates_what_it_says(rig):
    case = BackwardCase(1, 2, 128, 64)
    q, k, v, grad_out = case.make_inputs(rig.device)
    inputs = (grad_out, q, k, v, *lab.flash_attention(q, k, v, return_lse=True))
    said = BACKWARD.workspace_bytes(case.problem, H100, (("passes", 1),))
    assert said == 2 * (128 * (8 + 4 * 64) + 16) + 8
    assert lab.peak_memory(BACKWARD, *inputs, passes=1) == case.output_bytes + said


@pytest.mark.parametrize(
    ("passes", "change"),
    [
        (1, {}),
        (1, dict(causal=True, head_dim=64, has_sinks=True)),
        (1, dict(batch=1, heads=32, kv_heads=8, q_len=8192, kv_len=8192, causal=True)),
        (1, dict(batch=16)),
        (2, dict(batch=17)),  # too large a workspace
        (2, dict(batch=1, kv_heads=2)),  # too few tiles
        (2, dict(batch=32, q_len=256, kv_len=256)),
        (2, dict(q_len=128)),
        (2, dict(kv_len=1024)),
        (2, dict(q_len=0, kv_len=0)),
        (2, dict(batch=0)),
        (2, dict(head_dim=256)),
        (2, dict(dtype=torch.float32)),
        *((2, {name: 1}) for name in ("padded", "window", "capped", "sequences")),
    ],
)
def test_the_rule(passes, change):
    assert BACKWARD.tuning(replace(LONG, **change), H100)["passes"] == passes


def test_other_tiles_or_units_mean_two_passes():
    assert BACKWARD.kernel(LONG, H100).defines["PASSES"] == 1
    for override in [("own_keys", 64), ("step_keys", 64), ("stages", 1), ("units", 1)]:
        assert BACKWARD.tuning(LONG, H100, (override,))["passes"] == 2
    assert BACKWARD.tuning(LONG, H100, (("units", 2),))["passes"] == 1


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("no padding", {"kv_lens": torch.tensor([3])}),
        ("no padding, window", {"is_causal": True, "window": 2}),
        ("needs units=2", {"units": 1}),
        ("step_queries is 64, but with passes=1 it must be 128", {"step_queries": 64}),
        ("at least 2", {"stages": 1}),
    ],
)
def test_what_it_cannot_do_is_refused(message, change, imitate):
    imitate(90)
    with pytest.raises(lab.InputError, match=message):
        BACKWARD(*[normal(1, 1, 4, 64)] * 5, torch.zeros(1, 1, 4), passes=1, **change)


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("head_dim", [64, 128])
def test_the_same_bits_on_any_stream_and_in_a_graph(gpu, head_dim, causal):
    """With more tiles than multiprocessors."""
    case = BackwardCase(3, 14, 777, head_dim, "fp16", causal, token_major=True)
    inputs, bound = case.make_inputs("cuda"), case.bind(BACKWARD)
    assert_repeatable(lambda: bound(*inputs, passes=1))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = bound(*inputs, passes=1)
    for _ in range(2):  # the second finds the counters as the first left them
        for tensor in inputs:
            tensor.normal_()
        graph.replay()
        assert torch.equal(replayed, bound(*inputs, passes=1))
    assert_right(replayed, case.expected(*inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
def test_autograd_takes_it_for_long_sequences(gpu, causal):
    case = BackwardCase(2, 2 * (gpu.multiprocessors // 17), 2100, 128, "fp16", causal)
    *qkv, grad_out = inputs = case.make_inputs("cuda")
    leaves = [x.clone().requires_grad_() for x in qkv]
    out = lab.flash_attention(*leaves, is_causal=causal)
    gradients = torch.cat(torch.autograd.grad(out, leaves, grad_out), 1)
    assert torch.equal(gradients, case.bind(BACKWARD)(*inputs, passes=1))
    assert_right(gradients, case.expected(*inputs))
