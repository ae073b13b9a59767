"""Triton kernels in `compare` and the panels, with nothing set in the environment."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import tanh

import llmspeed_lab as lab
from llmspeed_lab.measure.triton_launches import with_triton
from tests.own_ops.ops import SOFTMAX, vectors

ADD = lab.Op("a + b", torch.add, vectors, sizes=[100, 256])


@triton.jit
def shifted(x):
    return x - x.max(0)


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})
@triton.jit
def softmax_kernel(x, out, n, other, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    weights = tl.exp(shifted(tl.load(x + at, inside, other).to(tl.float32)))
    tl.store(out + at, weights / tl.sum(weights), inside)


def softmax(x, other=-torch.inf):
    out = torch.empty_like(x)
    softmax_kernel[(x.numel() // x.shape[-1],)](x, out, x.shape[-1], other)
    return out


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], key=["n"])
@triton.jit
def add_kernel(a, b, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(a + at, at < n) + tl.load(b + at, at < n), at < n)


def add(a, b, beyond=0):
    out = torch.empty_like(a)
    add_kernel[lambda meta: (triton.cdiv(len(a), meta["BLOCK"]),)](a, b, out, len(a) + beyond)
    return out


@triton.jit
def narrow_kernel(a, b, product, sums, steps):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x, y = tl.load(a + at), tl.load(b + at)
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(steps):
        total = tl.dot(x, y, total)
    tl.store(product + at, total)
    tl.store(sums + tl.arange(0, 16), tl.sum(tl.where(x > y, -x, 0.5 * y), 1))


@pytest.mark.parametrize("family", [SOFTMAX, "softmax"], ids=["an Op", "the lab's"])
def test_right_and_wrong_in_the_correctness_panel(family):
    panel = lab.widgets.correctness(softmax, family=family)
    assert panel.verdict.passed
    assert panel.set(dtype="fp16").verdict.passed
    assert lab.widgets.correctness(lambda x: softmax(x, 2.0), family=family).verdict.wrong


def test_bf16_is_computed_with_and_not_its_bits(device):
    def narrow(a, b):
        product, sums = a.new_empty(16, 16), a.new_empty(16)
        narrow_kernel[(1,)](a, b, product, sums, 2)
        return product, sums

    a, b = torch.randn(2, 16, 16, generator=torch.Generator().manual_seed(0)).bfloat16().to(device)
    assert lab.compare(narrow, lambda a, b: (2 * a @ b, torch.where(a > b, -a, b / 2).sum(1)), a, b)
    assert torch.equal(with_triton(add)(a[0], b[0]), a[0] + b[0])


@triton.jit
def libdevice_kernel(x, out):
    at = tl.arange(0, 16)
    tl.store(out + at, libdevice.pow(tanh(tl.load(x + at)), 2.0))


def test_libdevice_by_its_module_and_by_name(device):
    def squared_tanh(x):
        libdevice_kernel[(1,)](x, out := torch.empty_like(x))
        return out

    assert lab.compare(squared_tanh, lambda x: x.tanh() ** 2, torch.linspace(-3, 3, 16).to(device))


def test_its_loads_and_stores_are_counted():
    traffic = lab.widgets.memory(add, family=ADD).verdict.traffic
    assert traffic.counts["add"] == traffic.least == 12 * 256


def test_the_speedup_panel_times_it_or_compares_its_bytes():
    verdict = lab.widgets.speedup(add, family=ADD).verdict
    if torch.cuda.is_available():
        assert verdict.times["add"].ms > 0
    else:
        assert verdict.traffic_shares == {"global traffic": 1}


def test_an_access_out_of_bounds_is_stopped():
    with pytest.raises(lab.KernelError, match=r"add_kernel: a load of program \(1, 0, 0\) has 1 "):
        with_triton(add)(*torch.ones(2, 100), beyond=1)


def test_triton_is_left_as_it_was():
    owners = (tl, tl.core, tl.math, tl.tensor, triton.JITFunction, triton.KernelInterface)
    before = [dict(vars(owner)) for owner in owners]
    assert lab.compare(softmax, SOFTMAX.reference, torch.ones(2, 5))
    assert [dict(vars(owner)) for owner in owners] == before
    assert not add_kernel.cache or torch.cuda.is_available()
