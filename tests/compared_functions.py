"""Functions and inputs of the kinds that readers bring to `compare`."""

import math

import numpy as np
import torch
from torch.nn import functional

FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16
FLOATS, NARROW = (FP32, FP16, BF16), (FP16, BF16)
sdpa = functional.scaled_dot_product_attention


def randn(*shape):
    return torch.randn(shape)


def in_fp32(fn):
    """As a kernel works: it widens what it loads, and rounds what it stores."""

    def kernel(*args):
        wide = [x.float() if x.is_floating_point() else x for x in args]
        return fn(*wide).to(args[0].dtype)

    return kernel


def one_by_one(x):
    """NumPy's running sum is in FP32, where PyTorch's is in float64."""
    return torch.from_numpy(np.cumsum(x.cpu().numpy(), -1)[..., -1:]).to(x.device)


def row_sums(x):
    return x.sum(-1, keepdim=True)


def term_by_term(a, b):
    return one_by_one(a[:, None] * b.t())[..., 0]


def in_halves(a, b):
    half = a.shape[1] // 2
    return a[:, :half] @ b[:half] + a[:, half:] @ b[half:]


def fast_exp(x):
    return torch.exp2(x * math.log2(math.e))


def plain_softmax(x):
    terms = fast_exp(x - x.amax(-1, keepdim=True))
    return terms * one_by_one(terms).reciprocal()


def softmax(x):
    return x.softmax(-1)


def online_attention(q, k, v, *, rescale=True):
    top, total, out = q.new_tensor(-math.inf, dtype=FP32), 0, 0
    for keys, values in zip(k.split(16, -2), v.split(16, -2), strict=True):
        scores = q.float() @ keys.float().mT * q.shape[-1] ** -0.5
        new_top = scores.amax(-1, keepdim=True).maximum(top)
        p, shrink, top = fast_exp(scores - new_top), fast_exp(top - new_top), new_top
        total = total * shrink + row_sums(p)
        out = out * (shrink if rescale else 1) + p.to(q.dtype).float() @ values.float()
    return (out / total).to(q.dtype)


def eager_attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


def gradients(fn):
    def of_inputs(*args):
        inputs = [x.requires_grad_() for x in args[:-1]]
        return torch.autograd.grad(fn(*inputs), inputs, args[-1])

    return of_inputs


def gradients_from_lse(q, k, v, grad_out, *, centre=True):
    def stored(x):
        return x.to(dtype).float()

    dtype, scale = q.dtype, q.shape[-1] ** -0.5
    q, k, v, grad_out = (x.float() for x in (q, k, v, grad_out))
    scores = q @ k.mT * scale
    p = fast_exp(scores - scores.logsumexp(-1, keepdim=True))
    delta = row_sums(stored(softmax(scores) @ v) * grad_out) * centre
    grad_scores = stored(p * (grad_out @ v.mT - delta))
    found = grad_scores @ k * scale, grad_scores.mT @ q * scale, stored(p).mT @ grad_out
    return [x.to(dtype) for x in found]


def heads(scale=1, count=3):
    return lambda: [scale * randn(1, 2, 96, 40) for _ in range(count)]


def layer_norm(x):
    return functional.layer_norm(x, x.shape[-1:])


def two_pass_norm(x):
    centred = x - one_by_one(x) / x.shape[-1]
    return centred * (one_by_one(centred * centred) / x.shape[-1] + 1e-5).rsqrt()


def one_pass_norm(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) * (x.square().mean(-1, keepdim=True) - mean * mean + 1e-5).rsqrt()


def rms_norm_with_casts(x, weight):
    wide = x.float()
    return weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def masked_scores(q, k, mask):
    return (q @ k.T).masked_fill(mask, -1e9)


def padded_softmax(x, keep):
    return (x + (1 - keep) * -1e4).softmax(-1)


def loss_gradient(logits, labels):
    logits = logits.detach().requires_grad_()
    loss = functional.cross_entropy(logits, labels, reduction="sum")
    return torch.autograd.grad(loss, logits)[0]


def one_hot(logits, labels):
    return torch.zeros_like(logits).scatter_(1, labels[:, None], 1)


def softmax_less_one_hot(logits, labels):
    return plain_softmax(logits) - one_hot(logits, labels)


def large_vocabulary():
    return 0.1 * randn(1, 128_256), torch.tensor([77])


def confident():
    labels = torch.arange(64)
    return randn(64, 100) + 20 * one_hot(randn(64, 100), labels), labels


def product(k=256):
    return lambda: (randn(24, k), randn(k, 40))


def positive_product(k):
    return lambda: (torch.rand(8, k), torch.rand(k, 8))


def rows_of_every_size():
    return randn(24, 64) * torch.logspace(-12, 12, 24)[:, None], randn(64, 40)


def there_and_back():
    a, b = randn(8, 2048), randn(2048, 8)
    return torch.cat([a.abs(), a.abs()], 1), torch.cat([b.abs(), -b.abs()])


def small_integers():
    return torch.randint(-3, 4, (24, 64)).float(), torch.randint(-3, 4, (64, 40)).float()


def between(low, high):
    return lambda: [torch.linspace(low, high, 5001)]


def near_ties():
    """Each column of b has a twin, which gives the same sum but for its last bit."""
    half, b = randn(200, 32), randn(64, 10)
    twin = b.roll(32, 0) * (1 + 2**-23 * torch.randint(-1, 2, b.shape))
    return torch.cat([half, half], 1), torch.cat([b, twin], 1)


def first_of_the_largest(x):
    values, indices = x.sort(descending=True, stable=True)
    return values[:, :8], indices[:, :8]


def quantize(x):
    return (x / (x.abs().amax(-1, keepdim=True) / 127)).round().to(torch.int8)


def log_of_probabilities(p):
    assert p.sum() == 1
    return p.log()


def changed(fn, index, change):
    def kernel(*args):
        result = fn(*args).clone()
        result[index] = change(result[index])
        return result

    return kernel


def put(value):
    return lambda _: value
