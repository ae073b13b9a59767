"""What only a GPU can show: large shapes, repeated launches, streams and graphs."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.registry import cuda_stages
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.forward.reference import expected_attention
from llmspeed_lab.families.gemm.case import GemmCase
from tests.support import (
    assert_repeatable,
    assert_right,
    case_for,
    each_stage,
    each_stage_dtype_and_device,
    poison_for,
)

pytestmark = pytest.mark.gpu
STAGES = pytest.mark.parametrize("stage", cuda_stages(), ids=lambda stage: stage.name)


def ragged_case(stage):
    return case_for(stage, "large")


def check(stage, case, device="cuda"):
    inputs = case.make_inputs(device)
    assert_right(case.bind(stage)(*inputs), case.expected(*inputs))


@each_stage_dtype_and_device("gemm", ["cuda"])
def test_large_gemm(stage, dtype, device):
    name = DTYPE_NAMES[dtype]
    check(stage, GemmCase(2049, 3000, 1001, name))
    check(stage, GemmCase(2048, 2048, 2048, name, linear=True))
    check(stage, GemmCase(1000, 1000, 1000, name))


@each_stage_dtype_and_device("attention", ["cuda"])
@pytest.mark.parametrize("head_dim", [64, 128, 256])
def test_large_attention(stage, dtype, device, head_dim):
    check(stage, AttentionCase(2, 16, 1111, head_dim, DTYPE_NAMES[dtype], causal=True, group=4))


@each_stage("gemm")
def test_more_rows_or_columns_than_grid_y_has_tiles(stage):
    check(stage, GemmCase(65_536 * 128 + 1, 2, 8))
    check(stage, GemmCase(2, 65_536 * 256 + 8, 2))


@each_stage("attention")
def test_batch_and_heads_above_65535(stage):
    check(stage, AttentionCase(66_000, 1, 3, 64))
    check(stage, AttentionCase(1, 66_000, 3, 64))


@STAGES
def test_repeated_launches_give_the_same_bits(stage):
    case = ragged_case(stage)
    inputs, call = case.make_inputs("cuda"), case.bind(stage)
    assert_right(call(*inputs), case.expected(*inputs))
    assert_repeatable(lambda: call(*inputs))


@STAGES
def test_runs_in_order_on_a_side_stream(stage):
    case = ragged_case(stage)
    inputs, call = case.make_inputs("cuda"), case.bind(stage)
    eager, late = call(*inputs), torch.full_like(inputs[0], poison_for(inputs[0].dtype))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a launch on another stream would overtake the copy
        result = call(late.copy_(inputs[0]), *inputs[1:])
    torch.cuda.synchronize()
    assert torch.equal(result, eager)


@STAGES
def test_a_graph_replays_on_new_data(stage):
    """Capture also proves that nothing synchronises. These sizes make the top stages copy."""
    case = case_for(stage, "unaligned")
    lens = torch.tensor([70, 70], dtype=torch.int32, device="cuda")
    options = {"kv_lens": lens} if stage.family in ("attention", "decode") else {}
    inputs, call = case.make_inputs("cuda"), case.bind(stage)
    call(*inputs, **options)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = call(*inputs, **options)
    for old, new in zip(inputs, case.make_inputs("cuda", seed=1), strict=True):
        old.copy_(new)
    lens[1] = 9
    graph.replay()
    assert torch.equal(replayed, call(*inputs, **options))


@STAGES
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(stage):
    check(stage, ragged_case(stage), "cuda:0")
    check(stage, ragged_case(stage), "cuda:1")
    assert torch.cuda.current_device() == 0


def test_flash_attention_needs_no_workspace():
    case = AttentionCase(1, 8, 16384, 64)
    inputs = case.make_inputs("cuda")
    peak = lab.peak_memory(lab.flash_attention, *inputs, return_lse=True)
    assert peak == case.output_bytes + 8 * 16384 * 4
    assert_right(lab.flash_attention(*inputs), case.expected(*inputs))


@pytest.mark.parametrize("causal", [False, True])
def test_a_length_of_131072_in_linear_memory(causal):
    case = AttentionCase(1, 2, 131_072, 128, "bf16", causal)
    q, k, v = case.make_inputs("cuda")
    assert lab.peak_memory(case.bind(lab.flash_attention), q, k, v) == case.output_bytes
    last = case.bind(lab.flash_attention)(q, k, v)[:, :, -300:]
    expected = expected_attention(q[:, :, -300:], k, v, None, causal, causal_offset=131_072 - 300)
    assert_right(last, expected)


def test_running_out_of_memory_is_pytorchs_error():
    q = torch.zeros(1, 1, 1, 8, device="cuda").expand(1, 1, 10**6, 8)
    with pytest.raises(torch.OutOfMemoryError):
        lab.naive_attention(q, q, q)
    check(lab.naive_attention, AttentionCase(1, 1, 10, 8))
