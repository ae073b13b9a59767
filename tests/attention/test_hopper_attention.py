"""What is new in attention/flash_hopper: its lazy softmax, its order of work and its tiles."""

import functools
import math

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.ladder import FLASH_HOPPER
from llmspeed_lab.families.attention.forward.reference import expected_attention
from llmspeed_lab.jit.target import Target
from tests.support import assert_repeatable, assert_right, blank, checked, normal, require_hopper

H100 = Target(torch.device("cuda", 0), 90, multiprocessors=132)


@pytest.fixture(autouse=True)
def on_hopper(request):
    require_hopper("cuda" if request.node.get_closest_marker("gpu") else "cpu")


@pytest.mark.parametrize("rise", [-9, 0.5, 4, 9, 100])
def test_a_maximum_that_moves_at_every_step(rise, device):
    """A small rise stays within the slack, and the largest soon makes the shift huge."""
    q, k, v = (normal(1, 1, n, 64, device=device, seed=n + i) for i, n in enumerate((20, 640, 640)))
    q[..., 0], k[..., 0] = 8, rise * (torch.arange(640, device=device) // 128)
    out, lse = FLASH_HOPPER(q, k, v, return_lse=True)
    assert_right(out, expected_attention(q, k, v))
    exact = (q.double() @ k.double().mT / 8).logsumexp(-1)
    torch.testing.assert_close(lse, exact.float(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("heads", "length"), [(1, 700), (5, 300), (7, 130), (11, 20)])
def test_the_causal_order_reaches_every_tile(heads, length, device):
    case = AttentionCase(1, heads, length, 64, causal=True)
    inputs = case.make_inputs(device)
    out = blank(inputs[0].shape, "plain", torch.float16, device)
    assert_right(FLASH_HOPPER(*inputs, is_causal=True, out=out), case.expected(*inputs))


@pytest.mark.parametrize(
    ("head_dim", "block_q", "block_kv"), [(64, 192, 128), (64, 256, 64), (88, 128, 128)]
)
def test_the_other_tiles_with_padding(head_dim, block_q, block_kv, device):
    q, k, v = AttentionCase(2, 2, 300, head_dim, group=2).make_inputs(device)
    starts, lens = torch.tensor([[0, 70], [300, 211]], device=device)
    mask = dict(is_causal=True, causal_offset=-9, kv_starts=starts, kv_lens=lens)
    expected = expected_attention(q, k, v, **mask)
    k[1, :, 211:] = v[1, :, 211:] = math.nan
    out = checked(FLASH_HOPPER, q, k, v, **mask, block_q=block_q, block_kv=block_kv)
    assert_right(out, expected)


def test_keys_that_no_query_sees_may_hold_nan(device):
    q, k, v = (normal(1, 1, n, 64, device=device, seed=n + i) for i, n in enumerate((70, 200, 200)))
    expected = expected_attention(q, k, v, is_causal=True)
    k[:, :, 70:] = v[:, :, 70:] = math.nan
    assert_right(checked(FLASH_HOPPER, q, k, v, is_causal=True), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("head_dim", "block_q"), [(64, 64), (64, 192), (128, 128), (256, 128)])
def test_200_launches_on_two_streams_give_the_same_bits(head_dim, block_q):
    inputs = AttentionCase(3, 10, 777, head_dim, group=2, token_major=True).make_inputs("cuda")
    starts, lens = torch.tensor([[0, 5, 300], [777, 601, 300]], device="cuda")
    mask = dict(is_causal=True, causal_offset=40, kv_starts=starts, kv_lens=lens)
    call = functools.partial(FLASH_HOPPER, *inputs, **mask, block_q=block_q)
    assert_right(call(), expected_attention(*inputs, **mask))
    assert_repeatable(call)


@pytest.mark.parametrize(
    ("case", "block_q"),
    [
        (AttentionCase(2, 8, 512, 64), 64),  # or half the multiprocessors would be idle
        (AttentionCase(2, 8, 1024, 64), 128),
        (AttentionCase(4, 32, 4096, 64), 256),
        (AttentionCase(1, 32, 16384, 64), 192),  # its last round is fuller
        (AttentionCase(32, 32, 512, 64, causal=True), 128),  # less of it is masked
        (AttentionCase(1, 32, 16384, 64, causal=True), 256),
        (AttentionCase(1, 4, 1000, 128, causal=True), 64),
    ],
    ids=str,
)
def test_the_tile_for_a_shape(case, block_q):
    assert FLASH_HOPPER.tuning_rule(case.problem, H100)["block_q"] == block_q


@pytest.mark.parametrize(("arch", "name"), [(90, "flash_hopper"), (86, "flash_mma")])
def test_the_stage_that_flash_attention_takes(arch, name, imitate):
    imitate(arch)
    lines = lab.trace(lab.flash_attention, *AttentionCase(1, 1, 8, 64).make_inputs("cpu")).lines
    assert any(name in place.file.name for place in lines)
