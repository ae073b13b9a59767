"""CUDAProfiler counts what a block needs on any device, and times it on a GPU."""

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.observers import observers, observing
from llmspeed_lab.profiler import CUDAProfiler, summarise
from tests.support import normal

RATES = ("tflops", "memory_bandwidth_gb", "compute_utilization", "memory_utilization", "bound")


def metrics_of(fn, *args, **kwargs):
    fn(*args, **kwargs)
    profiler = lab.profiler.CUDAProfiler()
    with profiler.profile("block"):
        fn(*args, **kwargs)
    return profiler.get_metrics()


def test_on_the_emulator_work_is_known_and_speed_is_not():
    metrics = metrics_of(lab.gemm, normal(5, 7), normal(7, 3), beta=1.0, c=normal(3))
    assert (metrics.flops, metrics["least_bytes"]) == (2 * 5 * 7 * 3, 2 * (35 + 21 + 3 + 15))
    assert [metrics[name] for name in ("elapsed_ms", *RATES)] == [None] * 6
    assert dict(metrics)["name"] == "block"


@pytest.mark.parametrize("offset", [None, 0, 4, -3, -50, 50])
@pytest.mark.parametrize("padded", [False, True])
def test_only_unmasked_pairs_count(device, offset, padded):
    q, k = normal(3, 4, 9, 16, device=device), normal(3, 2, 13, 16, device=device)
    starts, lens = torch.tensor([[-2, 3, 9], [99, 11, 4]] if padded else [[0] * 3, [13] * 3])
    keys = torch.arange(13)
    seen = ((keys >= starts.view(3, 1, 1)) & (keys < lens.view(3, 1, 1))).expand(3, 9, 13)
    masks = {"kv_starts": starts.to(device), "kv_lens": lens.to(device)} if padded else {}
    if offset is not None:
        seen = seen & (keys <= torch.arange(9)[:, None] + offset)
        masks |= {"is_causal": True, "causal_offset": offset}
    metrics = metrics_of(lab.naive_attention, q, k, k, **masks)
    assert metrics.flops == 4 * 4 * 16 * seen.sum()
    assert metrics.least_bytes == 2 * q.nbytes + 2 * 2 * 16 * 2 * seen.any(dim=1).sum()


def test_lengths_count_as_they_were_at_the_call(device):
    q, lens = normal(1, 1, 8, 16, device=device), torch.tensor([3], device=device)
    profiler = CUDAProfiler()
    with profiler.profile("step"):
        lab.naive_attention(q, q, q, kv_lens=lens)
        lens += 5
    assert profiler.get_metrics().flops == 4 * 8 * 3 * 16


def test_blocks_nest_and_are_found_by_name():
    a, profiler = normal(4, 4), CUDAProfiler()
    with profiler.profile("outer"):
        lab.gemm(a, a)
        with profiler.profile("inner"):
            lab.gemm(a, a)
    lab.gemm(a, a)
    assert (profiler.get_metrics().flops, profiler.get_metrics("inner").flops) == (256, 128)
    with profiler.profile("inner"):
        torch.mm(a, a)
    assert (profiler.get_metrics().name, profiler.get_metrics().flops) == ("inner", None)
    with pytest.raises(lab.InputError, match="the blocks are 'outer', 'inner'"):
        profiler.get_metrics("other")


def test_a_block_that_raises_leaves_nothing_behind():
    profiler = CUDAProfiler()
    with pytest.raises(lab.InputError, match="columns"), profiler.profile("bad"):
        lab.gemm(normal(2, 3), normal(2, 3))
    assert observers.get() == ()
    with pytest.raises(lab.InputError, match="nothing has been profiled"):
        profiler.get_metrics()


@pytest.mark.parametrize(
    ("op", "tb_per_s", "elapsed_ms", "compute", "bound"),
    [
        (lab.gemm, 1.0, 2.0, 0.5, "compute"),
        (lab.gemm, 1.0, 0.5, 1.0, "compute"),
        (lab.gemm, 1e-6, 2.0, 0.5, "memory"),
        (lab.gemm, 1.0, 100.0, 0.01, "latency"),
        (lab.tensor_core_gemm, 1.0, 0.2, 0.5, "compute"),
        (lambda a, b: lab.tensor_core_gemm_int8(a.char(), b.char()), 1.0, 0.1, 0.5, "compute"),
    ],
)
def test_what_binds(op, tb_per_s, elapsed_ms, compute, bound):
    launches, flops = [], 2 * 16**3
    with observing(launches.append):
        op(normal(16, 16), normal(16, 16))
    peaks = {"CUDA cores TFLOP/s": flops / 1e9, "tensor cores TFLOP/s": 10 * flops / 1e9}
    metrics = summarise("block", launches, elapsed_ms, peaks | {"memory TB/s": tb_per_s})
    assert (metrics.compute_utilization, metrics.bound) == (pytest.approx(compute), bound)
    assert metrics.tflops == pytest.approx(flops / 1e12 / (elapsed_ms / 1e3))
    assert metrics.memory_bandwidth_gb == pytest.approx(metrics.least_bytes / 1e6 / elapsed_ms)


def test_no_speedup_is_claimed_on_the_emulator():
    a = normal(4, 4)
    assert CUDAProfiler().compare_with_reference(lab.gemm, torch.mm, a, a)["speedup"] is None
    with pytest.raises(lab.InputError, match="reference_func is a Tensor"):
        CUDAProfiler().compare_with_reference(lab.gemm, a, a)


@pytest.mark.gpu
@pytest.mark.alone
@pytest.mark.parametrize(
    ("m", "n", "k", "bound"),
    [(4096, 4096, 4096, "compute"), (16, 28672, 4096, "memory"), (16, 16, 16, "latency")],
)
def test_what_binds_on_a_gpu(m, n, k, bound):
    a, w = (torch.randn(rows, k, dtype=torch.float16, device="cuda") for rows in (m, n))
    metrics = metrics_of(lambda: [lab.tensor_core_gemm(a, w.t()) for _ in range(20)])
    assert metrics.bound == bound
    if bound != "latency":
        alone = lab.benchmark(lab.tensor_core_gemm, a, w.t()).ms
        assert metrics.elapsed_ms == pytest.approx(20 * alone, rel=0.5)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_block_never_waits_and_follows_its_ops_to_another_stream():
    q, lens = normal(2, 8, 4096, 64, device="cuda"), torch.tensor([4096, 4000], device="cuda")
    alone = lab.benchmark(lambda q: lab.flash_attention(q, q, q, kv_lens=lens), q).ms
    profiler = CUDAProfiler()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with profiler.profile("aside"), torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(50):
                lab.flash_attention(q, q, q, kv_lens=lens)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert profiler.get_metrics().elapsed_ms > 40 * alone


@pytest.mark.gpu
@pytest.mark.alone
def test_speedup_on_a_gpu():
    a = normal(1024, 1024, device="cuda")
    outcome = CUDAProfiler().compare_with_reference(lab.gemm, lab.stage("gemm/naive"), a, a)
    assert outcome["speedup"] > 5
