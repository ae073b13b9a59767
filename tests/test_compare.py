"""`compare` in both directions, on ops that are not the lab's own."""

import math

import pytest
import torch

import llmspeed_lab as lab
from tests.compared_cases import GARBAGE, HONEST
from tests.compared_functions import (
    FP32,
    confident,
    in_halves,
    one_hot,
    sdpa,
    softmax_less_one_hot,
)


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
