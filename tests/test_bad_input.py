"""Bad input gets an InputError that names it, before any launch."""

import math

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.families.gemm.case import expected_gemm
from llmspeed_lab.jit.kernel import EmulatedKernel
from tests.support import assert_right, normal, output_of, start_python

A, Q = normal(8, 8), normal(2, 4, 8, 16)
LEARNED_A, LEARNED_Q = (x.clone().requires_grad_() for x in (A, Q))  # these are dispatched
HUGE = normal(1, 1).expand(50_000, 50_000)
LONG = normal(1, 1, 1, 64).expand(1, 8, 10**6, 64)

BAD_CALLS = {
    r"a is a list, but must be a tensor": lambda: lab.gemm([[1.0]], A),
    r"b is a ndarray": lambda: lab.gemm(A, A.numpy()),
    r"a has shape \[8\], but must have 2 dimensions": lambda: lab.gemm(A[0], A),
    r"as many columns as b has rows": lambda: lab.gemm(A[:, :4], A),
    r"after transposing": lambda: lab.gemm(A[:4], A, trans_a=True),
    r"b is torch.float32, but must be torch.float16": lambda: lab.gemm(A, A.float()),
    r"a is torch.float64, but gemm/register needs": lambda: lab.gemm(A.double(), A.double()),
    r"a is torch.float32, but gemm/mma needs": lambda: lab.tensor_core_gemm(A.float(), A.float()),
    r"b is on meta, but must be on cpu": lambda: lab.gemm(A, A.to("meta")),
    r"on meta, but must be on the CPU or": lambda: lab.gemm(A.to("meta"), A.to("meta")),
    r"a must be an ordinary dense tensor": lambda: lab.gemm(A.to_sparse(), A),
    r"lazily negated": lambda: lab.gemm(A.float().to(torch.complex64).conj().imag, A.float()),
    r"so c is needed": lambda: lab.gemm(A, A, beta=1),
    r"c has shape \[3\], but must broadcast": lambda: lab.gemm(A, A, beta=1, c=A[0, :3]),
    r"c is torch.float16, but must be torch.float32": lambda: lab.tensor_core_gemm(A, A, c=A),
    r"alpha is a str": lambda: lab.gemm(A, A, "2"),
    r"alpha is a Tensor": lambda: lab.gemm(A, A, torch.tensor(2.0)),
    r"alpha is 1e\+300": lambda: lab.gemm(A, A, 1e300),
    r"out has shape \[4, 8\]": lambda: lab.gemm(A, A, out=normal(4, 8)),
    r"out is torch.float32, but must be": lambda: lab.gemm(A, A, out=A.float()),
    r"out is torch.int32": lambda: lab.tensor_core_gemm(A, A, out=A.int()),
    r"out_dtype is torch.float64": lambda: lab.tensor_core_gemm(A, A, out_dtype=torch.float64),
    r"out_dtype is 'fp16'": lambda: lab.tensor_core_gemm(A, A, out_dtype="fp16"),
    r"out overlaps a": lambda: lab.gemm(A, A.clone(), out=A),
    r"out overlaps b": lambda: lab.gemm(A[:4].clone(), A, out=A[4:]),
    r"out overlaps c": lambda: lab.gemm(A.clone(), A.clone(), beta=1, c=A.t(), out=A),
    r"its elements may overlap": lambda: lab.gemm(A, A, out=normal(8).expand(8, 8)),
    r"sizes stop at": lambda: lab.gemm(A[:1, :1].expand(2**31, 1), A[:1]),
    r"a requires a gradient": lambda: lab.gemm(LEARNED_A, A, out=A.clone()),
    r"b is a list": lambda: lab.gemm(LEARNED_A, [[1.0]]),
    r"b has shape \[8\], but must have 2 dimensions": lambda: lab.gemm(LEARNED_A, A[0]),
    r"beta is a str": lambda: lab.gemm(LEARNED_A, A, beta="1"),
    r"out_dtype is 'bf16'": lambda: lab.tensor_core_gemm(LEARNED_A, A, out_dtype="bf16"),
    r"a has shape \[8, 8\] and b \[4, 8\]": lambda: lab.gemm(LEARNED_A, A[:4]),
    r"too big for the emulator.*use CUDA tensors": lambda: lab.gemm(HUGE, HUGE),
    r"too big.*trace a smaller": lambda: lab.trace(lab.gemm, HUGE[:600, :600], HUGE[:600, :600]),
    r"too big for the emulator": lambda: lab.naive_attention(LONG, LONG, LONG),
    r"q has shape \[4, 8, 16\], but must have 4": lambda: lab.flash_attention(Q[0], Q, Q),
    r"k has shape \[1, 4, 8, 16\]": lambda: lab.flash_attention(Q, Q[:1], Q[:1]),
    r"v has shape \[2, 4, 7, 16\]": lambda: lab.flash_attention(Q, Q, Q[:, :, :7]),
    r"4 heads, but needs a multiple of k's 3": lambda: lab.flash_attention(Q, Q[:, :3], Q[:, :3]),
    r"head_dim 257": lambda: lab.flash_attention(*[normal(1, 1, 1, 257)] * 3),
    r"head_dim 0": lambda: lab.flash_attention(*[normal(1, 1, 1, 0)] * 3),
    r"v is torch.bfloat16": lambda: lab.tiled_attention(Q, Q, Q.bfloat16()),
    r"q is torch.int32": lambda: lab.flash_attention(Q.int(), Q.int(), Q.int()),
    r"kv_lens is torch.float32": lambda: lab.flash_attention(Q, Q, Q, kv_lens=torch.ones(2)),
    r"kv_lens is a list": lambda: lab.flash_attention(Q, Q, Q, kv_lens=[1, 2]),
    r"kv_starts .* shape \[3\]": lambda: lab.flash_attention(Q, Q, Q, kv_starts=torch.arange(3)),
    r"scale is nan": lambda: lab.flash_attention(Q, Q, Q, math.nan),
    r"causal_offset is a float": lambda: lab.flash_attention(Q, Q, Q, 1, True, causal_offset=0.5),
    r"out overlaps k": lambda: lab.flash_attention(Q.clone(), Q, Q, out=Q),
    r"k requires a gradient": lambda: lab.naive_attention(Q, LEARNED_Q, Q),
    r"kv_starts is a list": lambda: lab.flash_attention(LEARNED_Q, Q, Q, kv_starts=[1, 2]),
    r"scale is a str": lambda: lab.flash_attention(LEARNED_Q, Q, Q, "1"),
    r"k has shape \[4, 8, 16\]": lambda: lab.flash_attention(LEARNED_Q, Q[0], Q),
    r"has no return_lse": lambda: lab.stage("attention/naive")(Q, Q, Q, return_lse=True),
    r"no stage 'gemm/fast'; the stages are .*gemm/naive": lambda: lab.stage("gemm/fast"),
    r"no argument or tunable 'size'.*tile": lambda: lab.stage("gemm/tiled")(A, A, size=8),
    r"tile is 7, but must be one of": lambda: lab.stage("gemm/tiled")(A, A, tile=7),
    r"nothing to trace": lambda: lab.trace(torch.mm, A, A),
    r"timing needs CUDA tensors": lambda: lab.benchmark(lab.gemm, A, A),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_is_refused_before_any_launch(message, monkeypatch):
    monkeypatch.setattr(EmulatedKernel, "launch", lambda *_: pytest.fail("a kernel was launched"))
    with pytest.raises(lab.InputError, match=message):
        BAD_CALLS[message]()


@pytest.mark.gpu
def test_mixed_devices():
    with pytest.raises(lab.InputError, match="b is on cpu, but must be on cuda"):
        lab.gemm(A.cuda(), A)
    with pytest.raises(lab.InputError, match="kv_lens is on cpu"):
        lab.flash_attention(Q.cuda(), Q.cuda(), Q.cuda(), kv_lens=torch.arange(2))
    with pytest.raises(lab.InputError, match="needs CPU tensors"):
        lab.trace(lab.gemm, A.cuda(), A.cuda())
    assert_right(lab.gemm(A.cuda(), A.cuda()), expected_gemm(A, A))


def test_a_cached_plan_does_not_excuse_an_overlap():
    a = A.clone()
    lab.gemm(a, A, out=A.clone())
    with pytest.raises(lab.InputError, match="out overlaps a"):
        lab.gemm(a, A, out=a)
    assert torch.equal(a, A)


def test_interleaved_slices_do_not_overlap(device):
    a, out = normal(8, 16, device=device).split(8, dim=1)
    assert_right(lab.gemm(a, a, out=out), expected_gemm(a, a))


def test_parameters_are_fine_where_no_gradient_is_asked_for():
    weight = torch.nn.Parameter(A.clone())
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_right(lab.gemm(A, weight, out=torch.empty_like(A)), expected_gemm(A, A))


def test_autograd_learns_that_out_has_changed():
    x, saved = torch.ones(8, 8, requires_grad=True), torch.ones(8, 8)
    loss = (x * saved).sum()
    lab.tensor_core_gemm(A, A, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_errors_are_runtime_errors():
    assert issubclass(lab.LabError, RuntimeError)
    assert all(
        issubclass(e, lab.LabError) for e in (lab.InputError, lab.BuildError, lab.KernelError)
    )


def test_importing_builds_and_starts_nothing(tmp_path):
    code = """
import sys, torch, llmspeed_lab
heavy = {"matplotlib", "ipywidgets", "IPython", "torch.utils.cpp_extension"}
heavy |= {"gguf", "huggingface_hub", "torch._dynamo"}
print(sorted(heavy & set(sys.modules)), torch.cuda.is_initialized())
"""
    assert output_of(start_python(code, LLMSPEED_LAB_CACHE=tmp_path)) == "[] False"
    assert not any(tmp_path.iterdir())
