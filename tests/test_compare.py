"""`compare` in both directions, on ops that are not the lab's own."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import llmspeed_lab as lab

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


# By name: the function, its reference, what makes the inputs, and the dtypes to try.
HONEST = {
    "a long sum": (in_fp32(term_by_term), torch.mm, product(4096), [FP32]),
    "positive terms": (in_fp32(term_by_term), torch.mm, positive_product(16384), FLOATS),
    "cancellation": (in_fp32(term_by_term), torch.mm, there_and_back, FLOATS),
    "a sorted sum": (one_by_one, row_sums, lambda: [randn(8, 8192).sort().values], [FP32]),
    "a sum of everything": (
        lambda x: one_by_one(x.flatten())[0],
        torch.sum,
        lambda: [torch.rand(300, 300)],
        [FP32],
    ),
    "alternating terms, in two lanes": (
        lambda x: one_by_one(x[:, ::2]) + one_by_one(x[:, 1::2]),
        row_sums,
        lambda: [torch.rand(4, 2**16) * torch.tensor([1, -1]).repeat(2**15)],
        [FP32],
    ),
    "halves": (in_halves, torch.mm, product(), FLOATS),
    "rows of every size": (in_halves, torch.mm, rows_of_every_size, [FP32, BF16]),
    "small integers": (in_halves, torch.mm, small_integers, FLOATS),
    "zeros": (in_halves, torch.mm, lambda: (torch.zeros(4, 8), torch.zeros(8, 4)), FLOATS),
    "a NumPy reference": (
        term_by_term,
        lambda a, b: torch.from_numpy(a.cpu().numpy() @ b.cpu().numpy()),
        product(4096),
        [FP32],
    ),
    "online softmax": (online_attention, sdpa, heads(), FLOATS),
    "online softmax, sharp": (online_attention, sdpa, heads(10), FLOATS),
    "online softmax, against eager": (online_attention, eager_attention, heads(3), FLOATS),
    "gradients from a log-sum-exp": (gradients_from_lse, gradients(sdpa), heads(30, 4), FLOATS),
    "gradients, against eager": (
        gradients_from_lse,
        gradients(eager_attention),
        heads(30, 4),
        FLOATS,
    ),
    "eager attention": (eager_attention, sdpa, heads(), FLOATS),
    "softmax": (in_fp32(plain_softmax), softmax, lambda: [30 * randn(8, 1000)], FLOATS),
    "softmax of zeros": (in_fp32(plain_softmax), softmax, lambda: [torch.zeros(2, 999)], FLOATS),
    "a mask of floats": (
        in_fp32(lambda x, keep: plain_softmax(x.masked_fill(keep == 0, -math.inf))),
        padded_softmax,
        lambda: (randn(40, 40), torch.ones(40, 40).tril()),
        FLOATS,
    ),
    "a mask of booleans": (
        lambda q, k, mask: in_halves(q, k.T).masked_fill(mask, -1e9),
        masked_scores,
        lambda: (randn(40, 64), randn(40, 64), randn(40, 40) > 0),
        [FP32, BF16],
    ),
    "a large mean": (in_fp32(two_pass_norm), layer_norm, lambda: [randn(8, 768) + 1000], FLOATS),
    "a variance in one pass": (
        in_fp32(one_pass_norm),
        layer_norm,
        lambda: [randn(8, 768) + 3],
        FLOATS,
    ),
    "a reference that casts": (
        in_fp32(lambda x, w: x * w / (one_by_one(x * x) / 512 + 1e-6).sqrt()),
        rms_norm_with_casts,
        lambda: (randn(8, 512), randn(512)),
        FLOATS,
    ),
    "fast exp": (in_fp32(fast_exp), torch.exp, between(-110, 95), FLOATS),
    "GELU by erf": (
        in_fp32(lambda x: 0.5 * x * (1 + (x * 0.5**0.5).erf())),
        functional.gelu,
        between(-9, 9),
        FLOATS,
    ),
    "tanh by exp": (
        in_fp32(lambda x: 1 - 2 / (fast_exp(2 * x) + 1)),
        torch.tanh,
        between(-0.5, 0.5),
        FLOATS,
    ),
    "SiLU by tanh": (
        in_fp32(lambda x: x * (0.5 + 0.5 * (x / 2).tanh())),
        functional.silu,
        between(-20, 20),
        FLOATS,
    ),
    "softplus by log": (
        in_fp32(lambda x: (1 + x.exp()).log()),
        functional.softplus,
        between(-30, 19),
        FLOATS,
    ),
    "SwiGLU, rounded at each step": (
        lambda x, y: x * (1 / (1 + (-x).exp())) * y,
        lambda x, y: functional.silu(x) * y,
        lambda: (2 * randn(5000), randn(5000)),
        FLOATS,
    ),
    "a loss's gradient": (in_fp32(softmax_less_one_hot), loss_gradient, large_vocabulary, [FP32]),
    "a confident loss's gradient": (
        in_fp32(softmax_less_one_hot),
        loss_gradient,
        confident,
        FLOATS,
    ),
    "relu": (
        lambda a, b: in_halves(a, b).relu(),
        lambda a, b: (a @ b).relu(),
        product(),
        FLOATS,
    ),
    "argmax of near ties": (
        lambda a, b: term_by_term(a, b).argmax(-1).int(),
        lambda a, b: (a @ b).argmax(-1),
        near_ties,
        [FP32],
    ),
    "topk of exact ties": (
        first_of_the_largest,
        lambda x: x.topk(8),
        lambda: [randn(64, 1000)],
        FLOATS,
    ),
    "quantising by a reciprocal": (
        lambda x: (x.float() * (127 / x.float().abs().amax(-1, True))).round().to(torch.int8),
        quantize,
        lambda: [randn(64, 512)],
        FLOATS,
    ),
    "infinities and NaN": (
        in_fp32(lambda x: x.log2() * math.log(2)),
        torch.log,
        lambda: [torch.tensor([-1, 0, 2, math.inf, math.nan])],
        FLOATS,
    ),
    "a selection": (lambda x: x[x > 1], lambda x: x[x > 1], between(0, 2), FLOATS),
    "a reference that refuses nudged inputs": (
        torch.log,
        log_of_probabilities,
        lambda: [torch.full((4,), 0.25)],
        [FP32],
    ),
}

GARBAGE = {
    "zeros under a mask": (
        lambda q, k, mask: masked_scores(0 * q, k, mask),
        masked_scores,
        lambda: (randn(40, 64), randn(40, 64), randn(40, 40) > 0),
        [FP32, BF16],
    ),
    "a gradient with no softmax term": (
        lambda logits, labels: -one_hot(logits, labels),
        loss_gradient,
        large_vocabulary,
        FLOATS,
    ),
    "exp that drops its small values": (
        lambda x: torch.where(x < 3, 0, x.exp()),
        torch.exp,
        between(-10, 15),
        FLOATS,
    ),
    "exp that drops only its smallest": (
        lambda x: torch.where(x < -29, 0, x.exp()),
        torch.exp,
        between(-30, 15),
        [FP32, BF16],
    ),
    "exp of five digits": (
        lambda x: x.exp() * (1 + 1e-5),
        torch.exp,
        lambda: [randn(100_000)],
        [FP32],
    ),
    "one bad tile": (
        changed(torch.mm, np.s_[8:16, 32:], lambda tile: 1.1 * tile),
        torch.mm,
        product(),
        FLOATS,
    ),
    "a dropped term": (lambda a, b: a[:, 1:] @ b[1:], torch.mm, product(1024), FLOATS),
    "a dropped positive term": (
        lambda a, b: a[:, 1:] @ b[1:],
        torch.mm,
        positive_product(4096),
        [FP32],
    ),
    "a sum without its tail": (
        lambda x: row_sums(x[:, :-64]),
        row_sums,
        lambda: [randn(1, 200_000)],
        [FP32],
    ),
    "sums kept in 16 bits": (
        lambda a, b: sum(column[:, None] * row for column, row in zip(a.t(), b, strict=True)),
        torch.mm,
        product(1024),
        NARROW,
    ),
    "inputs cut to 16 bits": (
        lambda a, b: a.half().float() @ b.half().float(),
        torch.mm,
        product(4096),
        [FP32],
    ),
    "a small row lost": (changed(torch.mm, 0, put(0)), torch.mm, rows_of_every_size, [FP32, BF16]),
    "an integer sum off by one": (
        changed(torch.mm, (3, 5), lambda x: x + 1),
        torch.mm,
        small_integers,
        [FP32, FP16],
    ),
    "something for nothing": (
        lambda a, b: a @ b + 1e-6,
        torch.mm,
        lambda: (torch.zeros(4, 8), randn(8, 4)),
        FLOATS,
    ),
    "no rescaling": (lambda *x: online_attention(*x, rescale=False), sdpa, heads(), FLOATS),
    "a dropped key": (lambda q, k, v: sdpa(q, k[:, :, 1:], v[:, :, 1:]), sdpa, heads(), FLOATS),
    "gradients without delta": (
        lambda *x: gradients_from_lse(*x, centre=False),
        gradients(sdpa),
        heads(1, 4),
        FLOATS,
    ),
    "a wrong scale": (lambda *x: sdpa(*x, scale=48**-0.5), sdpa, heads(), FLOATS),
    "zeros for sharp attention": (lambda q, k, v: 0 * q, sdpa, heads(100), FLOATS),
    "a softmax without its tail": (
        lambda x: functional.threshold(softmax(x), 1e-6, 0),
        softmax,
        lambda: [3 * randn(8, 1000)],
        FLOATS,
    ),
    "a mask that leaks": (
        lambda x, keep: padded_softmax(x, keep) + 1e-5 * (1 - keep),
        padded_softmax,
        lambda: (randn(40, 40), torch.ones(40, 40).tril()),
        FLOATS,
    ),
    "a mask off by one": (
        lambda x, keep: padded_softmax(x, keep.roll(-1, 0)),
        padded_softmax,
        lambda: (randn(40, 40), torch.ones(40, 40).tril()),
        FLOATS,
    ),
    "a norm a fifth too small, under a large mean": (
        lambda x: 0.8 * layer_norm(x),
        layer_norm,
        lambda: [randn(8, 768) + 100],
        FLOATS,
    ),
    "a variance lost to cancellation": (
        one_pass_norm,
        layer_norm,
        lambda: [randn(8, 768) + 1000],
        [FP32],
    ),
    "a norm without epsilon": (
        in_fp32(lambda x: (x - x.mean(-1, True)) / x.std(-1, correction=0, keepdim=True)),
        layer_norm,
        lambda: [randn(8, 64) * torch.logspace(-2.5, 2, 8)[:, None]],
        FLOATS,
    ),
    "the other GELU": (
        lambda x: functional.gelu(x, approximate="tanh"),
        functional.gelu,
        between(-4, 4),
        [FP32],
    ),
    "relu that leaks": (
        lambda x: functional.leaky_relu(x, 1e-4),
        torch.relu,
        between(-9, 9),
        FLOATS,
    ),
    "a stray NaN": (changed(torch.exp, 7, put(math.nan)), torch.exp, between(0, 1), FLOATS),
    "a stray infinity": (changed(torch.exp, 7, put(math.inf)), torch.exp, between(0, 1), FLOATS),
    "a number for NaN": (changed(torch.log, 0, put(0)), torch.log, between(-1, 1), FLOATS),
    "a number for infinity": (changed(torch.log, 0, put(-6e4)), torch.log, between(0, 1), FLOATS),
    "the other infinity": (changed(torch.log, 0, torch.neg), torch.log, between(0, 1), FLOATS),
    "one index off by one": (
        changed(lambda x: x.argmax(-1), 3, lambda i: i + 1),
        lambda x: x.argmax(-1),
        lambda: [randn(8, 5000)],
        FLOATS,
    ),
    "the last of equal maxima": (
        lambda x: 63 - x.flip(-1).argmax(-1),
        lambda x: x.argmax(-1),
        lambda: small_integers()[:1],
        FLOATS,
    ),
    "the runners-up": (
        lambda x: (x.topk(8).values, x.topk(9).indices[:, 1:]),
        lambda x: x.topk(8),
        lambda: [randn(8, 1000)],
        FLOATS,
    ),
    "one flipped boolean": (
        changed(lambda x: x > 0.5, 9, torch.logical_not),
        lambda x: x > 0.5,
        between(0, 1),
        FLOATS,
    ),
    "> for >=": (lambda x: x > 2, lambda x: x >= 2, lambda: small_integers()[:1], FLOATS),
    "floor that is wrong on whole numbers": (
        lambda x: x.ceil() - 1,
        torch.floor,
        lambda: small_integers()[:1],
        [FP32, FP16],
    ),
    "truncating for rounding": (
        lambda x: (x * 127 / x.abs().amax(-1, keepdim=True)).to(torch.int8),
        quantize,
        lambda: [randn(8, 64)],
        FLOATS,
    ),
    "a large integer off by one": (
        lambda x: x + 1,
        torch.clone,
        lambda: [torch.tensor([2**60])],
        [FP32],
    ),
    "a lost imaginary part": (
        lambda x: torch.fft.fft(x).conj(),
        torch.fft.fft,
        lambda: [randn(64)],
        [FP32],
    ),
}


def each_of(cases):
    return pytest.mark.parametrize(
        ("name", "dtype"),
        [(name, dtype) for name, case in cases.items() for dtype in case[-1]],
        ids=lambda value: str(value).removeprefix("torch."),
    )


def verdict_on(case, dtype, device, seed=0):
    fn, reference, make_inputs, _ = case
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        inputs = [x.to(device, dtype if x.is_floating_point() else None) for x in make_inputs()]
    return lab.compare(fn, reference, *inputs)


@pytest.fixture(autouse=True)
def _sum_in_fp32():
    """Or cuBLAS, which stands in for the honest kernels, may add up in 16 bits."""
    names = [f"allow_{name}_reduced_precision_reduction" for name in ("fp16", "bf16")]
    before = {name: getattr(torch.backends.cuda.matmul, name) for name in names}
    for name in names:
        setattr(torch.backends.cuda.matmul, name, False)
    yield
    for name, value in before.items():
        setattr(torch.backends.cuda.matmul, name, value)


@each_of(HONEST)
def test_an_honest_kernel_passes(name, dtype, device):
    assert verdict_on(HONEST[name], dtype, device).worst_ratio <= 1


@each_of(GARBAGE)
def test_garbage_fails(name, dtype, device):
    assert verdict_on(GARBAGE[name], dtype, device).worst_ratio > 1


def test_several_results_are_each_held_to_their_own_tolerance(device):
    def reference(x):
        return {"huge": 1e9 * x, "both": (x.exp(), None, x.argmax())}

    def wrong(x):
        return {"both": [x.exp() + 0.01, None, x.argmax()], "huge": 1e9 * x}

    x = torch.linspace(-1, 1, 10, device=device)
    assert lab.compare(reference, reference, x)
    verdict = lab.compare(wrong, reference, x)
    assert [part.passed for part in verdict.parts] == [False, True, True]
    assert not verdict
    assert (verdict.ratios > 1).tolist() == [True] * 10 + [False] * 11


def test_attention_with_its_log_sum_exp(device):
    def reference(q, k, v):
        return sdpa(q, k, v), (q @ k.mT / 8).logsumexp(-1)

    q, k, v = torch.linspace(0, 9999, 3 * 70 * 64, device=device).sin().view(3, 1, 1, 70, 64).half()
    assert lab.compare(lambda *x: lab.flash_attention(*x, return_lse=True), reference, q, k, v)


def test_it_leaves_no_mark_and_gives_the_same_answer_again(device):
    def add_noise_(x, counts, *, into):
        counts += 1
        return into[0].copy_(x.mul_(2) + torch.rand(x.shape, device=x.device))

    def states():
        return torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if x.is_cuda else ())

    x, counts, out = torch.arange(5.0, device=device), torch.zeros(5).long(), torch.zeros(5)
    out = out.to(device)
    before = [each.clone() for each in (x, counts, out, *states())]
    first, again = (lab.compare(add_noise_, add_noise_, x, counts, into=[out]) for _ in range(2))
    assert first
    assert torch.equal(first.tolerances, again.tolerances)
    assert all(map(torch.equal, before, (x, counts, out, *states())))


def test_fn_gets_the_strides_and_offset_that_it_was_given(device):
    def ignores_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1))

    x = torch.arange(40.0, device=device).view(5, 8)
    assert lab.compare(ignores_strides, torch.clone, x[1:])
    assert not lab.compare(ignores_strides, torch.clone, x[:, :4])
    assert lab.compare(lambda x: x * x.storage_offset(), lambda x: x * 8, x[1:])


def test_an_input_that_requires_a_gradient_still_does():
    def gradient(x):
        x.sin().sum().backward()
        return x.grad

    x = torch.linspace(0, 9, 50).requires_grad_()
    assert lab.compare(torch.cos, gradient, x)
    assert x.grad is None


def test_inference_mode_changes_nothing():
    def gradient(logits, labels):
        return logits.softmax(-1) - one_hot(logits, labels)

    case = (softmax_less_one_hot, gradient, confident, None)
    with torch.inference_mode():
        inside = verdict_on(case, FP32, "cpu")
    assert torch.equal(inside.tolerances, verdict_on(case, FP32, "cpu").tolerances)


def test_a_reference_with_weights_of_its_own_is_told_why_it_fails():
    with pytest.raises(RuntimeError, match="Pass it any weights as arguments"):
        lab.compare(torch.clone, torch.nn.Linear(3, 3), torch.ones(3))


def test_a_float64_result_is_held_to_float64():
    a, b = torch.linspace(0, 999, 2 * 64 * 64).double().sin().view(2, 64, 64)
    assert lab.compare(in_halves, torch.mm, a, b)
    assert not lab.compare(lambda a, b: (a.float() @ b.float()).double(), torch.mm, a, b)


def test_overflows_are_counted():
    verdict = lab.compare(torch.exp, torch.exp, torch.tensor([1, 12, 13, math.inf]).half())
    assert (verdict.passed, verdict.overflows) == (True, 2)


@pytest.mark.parametrize(
    ("fn", "reference", "message"),
    [
        (torch.clone, torch.sort, r"one tensor, but should return tensors at \[0\], \[1\]"),
        (lambda x: (x, x[:1]), torch.sort, r"shape \[1\] at \[1\], but should return shape \[3\]"),
        (lambda x: None, torch.clone, "fn returned None, but must return a tensor"),
        (torch.clone, lambda x: (x, 1.0), r"reference returned a float at \[1\]"),
        (torch.log, torch.log, "reference returned only NaN"),
    ],
)
def test_what_cannot_be_compared_is_refused(fn, reference, message):
    with pytest.raises(lab.InputError, match=message):
        lab.compare(fn, reference, -torch.ones(3))
