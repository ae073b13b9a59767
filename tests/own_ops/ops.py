"""Ops that are unlike the lab's, each with a right function and a wrong one."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import llmspeed_lab as lab


class Example(NamedTuple):
    op: lab.Op
    right: Any
    wrong: Any
    least: Any  # its bytes in FP32, by size


def matrix(size, dtype, device):
    return torch.randn(size, size, dtype=dtype, device=device)


def vectors(size, dtype, device):
    return [torch.randn(size, dtype=dtype, device=device) for _ in range(2)]


def softmax_by_hand(x, skipped=0):
    weights = (x.float() - x.amax(-1, keepdim=True)).exp()
    return (weights / weights[:, skipped:].sum(-1, keepdim=True)).to(x.dtype)


def logits_and_labels(size, dtype, device):
    return torch.randn(size, 50, dtype=dtype, device=device), torch.randint(50, (size,)).to(device)


def loss_by_hand(logits, labels):
    return (logits.float().logsumexp(-1) - logits.gather(1, labels[:, None])[:, 0]).mean()


def four_bit_inputs(size, dtype, device):
    """Two codes to a byte, and a scale for each 32, so that it refuses most sizes."""
    assert size % 32 == 0
    codes = torch.randint(256, (size, size // 2), dtype=torch.uint8, device=device)
    scales = torch.rand(size, size // 32, dtype=dtype, device=device)
    return torch.randn(3, size, dtype=dtype, device=device), codes, scales


def four_bit_product(x, codes, scales, zero=8):
    unpacked = torch.stack([codes & 15, codes >> 4], -1).flatten(1).to(x.dtype) - zero
    return x @ (unpacked * scales.repeat_interleave(32, 1)).T


def with_statistics(x, correction=0):
    variance, mean = torch.var_mean(x, -1, correction=correction)
    return x - mean[:, None], {"variance": variance, "largest": x.argmax(-1)}


def axpy_in_place(x, y, a):
    y.add_(x, alpha=a)


def into_out(x, out):
    torch.exp(x, out=out)


def gelu_gradient(x, grad):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.gelu(x), x, grad)[0]


def lookup_inputs(size, dtype, device):
    return torch.randn(8 * size, 16, dtype=dtype, device=device), torch.arange(size, device=device)


EXAMPLES = {
    "softmax": Example(
        lab.Op("softmax", lambda x: x.softmax(-1), matrix),
        softmax_by_hand,
        lambda x: softmax_by_hand(x, skipped=1),
        lambda n: 8 * n * n,
    ),
    "a scalar from integer labels": Example(
        lab.Op("cross-entropy", F.cross_entropy, logits_and_labels),
        loss_by_hand,
        lambda logits, labels: loss_by_hand(logits, labels) * len(labels) / (len(labels) - 1),
        lambda n: 208 * n + 4,
    ),
    "four bits": Example(
        lab.Op("4-bit product", four_bit_product, four_bit_inputs, lambda n: 6 * n * n),
        lambda x, codes, scales: four_bit_product(x.float(), codes, scales.float()).to(x.dtype),
        lambda *inputs: four_bit_product(*inputs, zero=7),
        lambda n: 24 * n + n * n // 2 + n * n // 8,
    ),
    "several results": Example(
        lab.Op("statistics", with_statistics, matrix),
        lambda x: list(with_statistics(x)),
        lambda x: with_statistics(x, correction=1),
        lambda n: 8 * n * n + 12 * n,
    ),
    "keywords and numbers": Example(
        lab.Op("clamp", torch.clamp, lambda *how: {"input": matrix(*how), "min": -1, "max": 0.5}),
        lambda input, max, min: input.clamp(min=min).clamp(max=max),
        lambda input, max, min: input.clamp(min=min),
        lambda n: 8 * n * n,
    ),
    "in place": Example(
        lab.Op("axpy", axpy_in_place, lambda *how: (*vectors(*how), 2.0)),
        lambda x, y, a: y.copy_(a * x + y),
        lambda x, y, a: a * x + y,
        lambda n: 12 * n,
    ),
    "into an argument": Example(
        lab.Op("exp", into_out, vectors),
        lambda x, out: out.copy_(x.exp()),
        lambda x, out: out[1:].copy_(x[1:].exp()),
        lambda n: 8 * n,
    ),
    "a gradient": Example(
        lab.Op("GELU's backward", gelu_gradient, vectors),
        lambda x, grad: torch.ops.aten.gelu_backward(grad, x),
        lambda x, grad: grad * (x > 0),
        lambda n: 12 * n,
    ),
    "a lookup": Example(
        lab.Op("embedding", lambda table, ids: table[ids], lookup_inputs),
        lambda table, ids: F.embedding(ids, table),
        lambda table, ids: F.embedding(ids + 1, table),
        lambda n: (64 + 8 + 64) * n,
    ),
}
SOFTMAX = EXAMPLES["softmax"].op
