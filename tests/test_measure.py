"""compare, peak_memory and benchmark, on the lab's ops and on other callables."""

import math
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.bench import recording, speeds
from llmspeed_lab.bench.contest import measure_case, require_gpu
from llmspeed_lab.bench.results import recorded
from llmspeed_lab.families.attention.forward.case import AttentionCase
from llmspeed_lab.families.attention.peers import SDPA_EFFICIENT
from llmspeed_lab.families.gemm.case import GemmCase
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.measure import timing
from llmspeed_lab.measure.accuracy import judge
from llmspeed_lab.measure.contender import Contender
from llmspeed_lab.measure.traffic import extrapolate, sector_bytes, traced
from tests.support import assert_right, case_for, laid_out, normal, stages_of


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_compare_passes_right_answers(dtype, device):
    a, b = GemmCase(40, 50, 1000, dtype).make_inputs(device)
    assert lab.compare(lab.gemm, torch.matmul, a, b).passed
    inputs = AttentionCase(1, 2, 70, 64, dtype).make_inputs(device)
    verdict = lab.compare(lab.flash_attention, sdpa, *inputs, is_causal=True)
    assert verdict
    assert verdict.max_error > 0
    assert verdict.reference_error > 0


@pytest.mark.parametrize("damage", [math.nan, math.inf, 0.01])
def test_compare_finds_one_bad_element(damage):
    def broken(a, b):
        result = a @ b
        result[17, 3] += damage
        return result

    verdict = lab.compare(broken, torch.matmul, *GemmCase(64, 64, 64, "fp32").make_inputs("cpu"))
    assert not verdict
    assert (verdict.ratios > 1).nonzero().tolist() == [[17, 3]]


def test_compare_holds_an_fp32_result_to_fp32():
    a, b = GemmCase(32, 32, 64).make_inputs("cpu")
    assert lab.compare(lab.tensor_core_gemm, torch.matmul, a, b)
    assert not lab.compare(lambda a, b: (a @ b).float(), torch.matmul, a, b)


def test_compare_takes_callables_that_work_in_place():
    assert lab.compare(torch.Tensor.relu_, torch.Tensor.relu_, normal(9))
    assert not lab.compare(torch.Tensor.zero_, torch.clone, normal(9))


def test_compare_refuses_a_result_of_another_shape():
    with pytest.raises(lab.InputError, match=r"shape \[1, 4\], but should return shape \[4, 4\]"):
        lab.compare(lambda a: a[:1], torch.clone, torch.ones(4, 4))


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_the_tolerances_notice_one_missing_term(dtype):
    a, b = (case := GemmCase(16, 16, 4096, dtype)).make_inputs("cpu")
    assert not judge(case.expected(a[:, 1:], b[1:]).exact.to(a.dtype), case.expected(a, b))
    q, k, v = (case := AttentionCase(1, 1, 1024, 64, dtype)).make_inputs("cpu")
    assert not judge(sdpa(q, k[:, :, 1:], v[:, :, 1:]), case.expected(q, k, v))


def test_peak_memory_counts_what_is_held_at_once(device):
    def two_in_turn(x):
        torch.cat([x] * 5)
        return torch.cat([x, x]).neg()

    x = torch.ones(1024, device=device)
    assert lab.peak_memory(two_in_turn, x) == 5 * x.nbytes
    assert lab.peak_memory(lambda: -x) == x.nbytes
    assert lab.peak_memory(torch.Tensor.relu_, x) == 0


@pytest.mark.parametrize(
    "stage", [*stages_of("attention"), *stages_of("backward")], ids=lambda s: s.name
)
def test_a_stage_allocates_what_the_panel_computes(stage, device):
    case = replace(case_for(stage, "small"), batch=2, heads=2, length=100)
    contender, inputs = Contender.of(stage), case.make_inputs(device)
    computed = contender.allocation(case, target_for(inputs[0].device))
    assert contender.peak_bytes(case, inputs) == computed


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("gemm/coalesced", GemmCase(128, 128, 192)),
        ("gemm/mma", GemmCase(256, 384, 512)),
        ("attention/tiled", AttentionCase(1, 2, 192, 64)),
        ("attention/flash_mma", AttentionCase(1, 2, 512, 64, causal=True)),
    ],
)
def test_traffic_extends_to_sizes_that_were_not_traced(name, case):
    contender, emulator = Contender.of(lab.stage(name)), target_for(torch.device("cpu"))
    predicted = extrapolate(sector_bytes, contender, case, emulator)
    assert predicted == pytest.approx(sector_bytes(traced(contender, case)), rel=1e-6)


def test_flops_count_only_unmasked_pairs():
    assert GemmCase(2, 3, 5).flops == 60
    assert AttentionCase(1, 1, 4, 8).flops == 4 * 16 * 8
    assert AttentionCase(1, 1, 4, 8, causal=True).flops == 4 * 10 * 8


@pytest.mark.gpu
def test_benchmark_times_the_gpus_work():
    x = torch.ones(8, device="cuda")
    short, long = (
        lab.benchmark(lambda x, n=n: torch.cuda._sleep(n), x, iterations=3) for n in (1, 2_000_000)
    )
    assert short.graphed
    assert 0 < short.min_ms <= short.ms <= short.max_ms
    assert long.min_ms > 0.4  # two million cycles, at less than 5 GHz


@pytest.mark.gpu
def test_benchmark_takes_a_callable_that_synchronises():
    assert not lab.benchmark(lambda x: x.sum().item(), torch.ones(8, device="cuda")).graphed


@pytest.mark.gpu
def test_inputs_rotate_past_l2_and_keep_their_layout():
    x, seen = laid_out(normal(1024, 1024, device="cuda"), "offset").t(), set()

    def note(y):
        seen.add((y.data_ptr(), y.stride(), y.data_ptr() % 16))
        return y + 1

    timing.race({"fn": note}, (x,), rounds=1)
    assert len(seen) * x.nbytes >= 2 * torch.cuda.get_device_properties(0).L2_cache_size
    assert {layout[1:] for layout in seen} == {(x.stride(), 2)}


@pytest.mark.gpu
def test_a_wrong_kernel_gets_no_time():
    wrong = Contender("wrong", lambda a, b: a @ b + 1)
    with pytest.raises(lab.KernelError, match="wrong is wrong"):
        measure_case(GemmCase(64, 64, 64), [wrong], require_gpu(), rounds=1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn, torch.int32])
def test_an_output_that_the_timed_call_leaves_alone_is_wrong(dtype):
    output = torch.ones(4).to(dtype)
    timing.poison(output)
    assert not (output.double() == 1).any()


def test_a_live_measurement_gives_its_memory_back_even_if_it_runs_out(monkeypatch):
    def run_out(*args):
        raise torch.OutOfMemoryError

    emptied = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: emptied.append(True))
    monkeypatch.setattr(speeds, "measure_case", run_out)
    monkeypatch.setattr(speeds, "all_experiments", lambda: {"ceilings": lambda device: {}})
    live = speeds.LiveSpeeds(Target(torch.device("cuda", 0), 90, 132))
    assert live.measure(GemmCase(64, 64, 64), [Contender.of(lab.stage("gemm/naive"))]) == {}
    live.experiment("ceilings")
    assert len(emptied) == 2


def test_what_lacked_memory_is_timed_once_there_is_room(monkeypatch):
    case, naive = GemmCase(256, 256, 256), Contender.of(lab.stage("gemm/naive"))
    measurement = recorded().find(naive, case)
    races = Mock(side_effect=[torch.OutOfMemoryError, [], [measurement]])
    monkeypatch.setattr(speeds, "measure_case", races)
    live = speeds.LiveSpeeds(Target(torch.device("cuda", 0), 90, 132))
    fields = [live.measure(case, [naive]) for _ in range(4)]
    assert fields == [{}, {}, {naive: measurement}, {naive: measurement}]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
def test_running_out_of_memory_in_a_graph_warns_of_nothing_else():
    def run_out_in_a_graph(x):
        if torch.cuda.is_current_stream_capturing():
            raise torch.OutOfMemoryError
        return x + 1

    x = torch.ones(8, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        lab.benchmark(run_out_in_a_graph, x)
    assert lab.benchmark(torch.clone, x).graphed


def test_nothing_is_timed_until_freed_memory_is_wiped(monkeypatch):
    events = []
    reserved = Mock(side_effect=[61 * 2**30, 2**30])
    monkeypatch.setattr(torch.cuda, "memory_reserved", reserved)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("freed"))
    monkeypatch.setattr(timing.time, "sleep", events.append)
    monkeypatch.setattr(recording, "measure_case", lambda *args, **options: [])
    recording.run_races({GemmCase(64, 64, 64): []}, Target(torch.device("cuda", 0), 90, 132))
    freed, seconds = events
    assert freed == "freed"
    assert 0.151 < seconds < 1  # an H100 takes the first of these for 60 GiB


def test_the_recorded_memory_ceiling_is_a_ceiling():
    experiments = recorded().experiments
    fastest = max(experiments["fp8_cache_tb_per_s"].values())
    assert fastest < 1.05 * experiments["ceilings"]["memory TB/s"]


@pytest.mark.gpu
def test_every_peer_computes_the_same_thing():
    case = AttentionCase(2, 4, 256, 64, causal=True)
    inputs = case.make_inputs("cuda")
    peers = case.peers(inputs, with_unfused=True)
    assert SDPA_EFFICIENT in peers
    for peer in peers.values():
        assert_right(peer(*inputs), case.expected(*inputs))
