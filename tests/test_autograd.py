"""The ops inside PyTorch: autograd, autocast, torch.library and torch.compile."""

import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import scaled_dot_product_attention as sdpa

import llmspeed_lab as lab
from llmspeed_lab.families.attention.backward.case import expected_gradients
from llmspeed_lab.families.gemm.case import expected_gemm
from tests.support import assert_right, normal, output_of, start_python

OPS = torch.ops.llmspeed_lab
ATTENTION_OPS = [lab.flash_attention, lab.naive_attention, lab.tiled_attention]


def leaves(*shapes, dtype=torch.float16, device="cpu"):
    return [
        normal(*shape, dtype=dtype, device=device, seed=seed).requires_grad_()
        for seed, shape in enumerate(shapes)
    ]


def qkv(q_len=20, kv_len=30, **kind):
    return leaves((2, 2, q_len, 64), (2, 1, kv_len, 64), (2, 1, kv_len, 64), **kind)


def detached(tensors):
    return [tensor.detach() for tensor in tensors]


def assert_all_right(results, expected):
    for result, each in zip(results, expected, strict=True):
        assert_right(result, each)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_flash_attention_passes_every_argument_back(dtype, device):
    q, k, v = qkv(dtype=dtype, device=device)
    starts, lens = torch.tensor([[3, 0], [30, 21]], device=device)
    mask = dict(causal_offset=5, kv_starts=starts, kv_lens=lens)
    out, lse = lab.flash_attention(q, k, v, 0.2, True, return_lse=True, **mask)
    grad_out, grad_lse = (
        normal(*x.shape, dtype=x.dtype, device=device, seed=9) for x in (out, lse)
    )
    gradients = torch.autograd.grad((out, lse), (q, k, v), (grad_out, grad_lse))
    expected = expected_gradients(grad_out, q, k, v, 0.2, True, grad_lse=grad_lse, **mask)
    assert_all_right(gradients, expected)


@pytest.mark.parametrize("length", [1, 63, 65])
def test_the_gradient_of_a_sum_has_no_strides(length, device):
    q, k, v = qkv(length, length, device=device)
    lab.flash_attention(q, k, v).sum().backward()
    assert_all_right((q.grad, k.grad, v.grad), expected_gradients(torch.ones_like(q), q, k, v))


def test_a_gradient_through_lse_alone(device):
    q, k, v = qkv(device=device)
    lse = lab.flash_attention(q, k, v, return_lse=True)[1]
    lse.sum().backward()
    expected = expected_gradients(torch.zeros_like(q), q, k, v, grad_lse=torch.ones_like(lse))
    assert_all_right((q.grad, k.grad, v.grad), expected)
    assert q.grad.any()


def test_training_keeps_no_scores(device):
    def saved_bytes(length):
        out = lab.flash_attention(*qkv(length, length, device=device))
        return sum(x.nbytes for x in out.grad_fn.saved_tensors if x is not None)

    assert saved_bytes(128) == 2 * saved_bytes(64)


def test_lengths_that_change_before_the_backward_are_noticed():
    lens = torch.tensor([5, 9])
    out = lab.flash_attention(*qkv(), kv_lens=lens)
    lens += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("c_shape", [(17, 9), (9,), (17, 1), ()])
def test_gemm_gradients(trans_a, trans_b, c_shape, device):
    shapes = [(33, 17) if trans_a else (17, 33), (9, 33) if trans_b else (33, 9), c_shape]
    ours = leaves(*shapes, dtype=torch.float32, device=device)
    a, b, c = exact = [x.detach().double().requires_grad_() for x in ours]
    grad = normal(17, 9, dtype=torch.float32, device=device, seed=9)
    lab.gemm(*ours[:2], 0.5, -2.0, trans_a, trans_b, c=ours[2]).backward(grad)
    (0.5 * (a.t() if trans_a else a) @ (b.t() if trans_b else b) - 2 * c).backward(grad.double())
    for x, reference in zip(ours, exact, strict=True):
        torch.testing.assert_close(x.grad, reference.grad.float())


@pytest.mark.parametrize("out_dtype", [torch.float32, torch.float16])
def test_tensor_core_gemm_rounds_the_gradient_to_its_inputs(out_dtype, device):
    x, weight = leaves((24, 40), (16, 40), device=device)
    (bias,) = leaves((16,), dtype=out_dtype, device=device)
    grad = normal(24, 16, dtype=out_dtype, device=device, seed=9)
    y = lab.tensor_core_gemm(x, weight.t(), 2.0, 1.0, c=bias, out_dtype=out_dtype)
    grad_x, grad_weight, grad_bias = torch.autograd.grad(y, (x, weight, bias), grad)
    assert_right(grad_x, expected_gemm(grad.half(), weight.detach(), 2.0))
    assert_right(grad_weight, expected_gemm(grad.half().t(), x.detach(), 2.0))
    assert (grad_weight.dtype, grad_weight.stride()) == (weight.dtype, weight.stride())
    torch.testing.assert_close(grad_bias, grad.sum(0))


def test_an_unread_c_has_a_gradient_of_zero(device):
    a, b, c = leaves((4, 4), (4, 4), (4,), dtype=torch.float32, device=device)
    lab.gemm(a, b, c=c).backward(torch.full_like(a, math.inf))
    assert c.grad.tolist() == [0] * 4


def test_a_frozen_weight_costs_no_product_and_keeps_no_input():
    x, weight = leaves((8, 8), (8, 8), dtype=torch.float32)
    y, profiler = lab.gemm(x, weight.detach()), lab.profiler.CUDAProfiler()
    assert y.grad_fn.saved_tensors[0] is None
    with profiler.profile("backward"):
        y.sum().backward()
    assert profiler.get_metrics().flops == 2 * 8**3


def test_the_profiler_sees_attentions_backward(device):
    q, k, v = qkv(device=device)
    profiler = lab.profiler.CUDAProfiler()
    with profiler.profile("step"):
        lab.flash_attention(q, k, v).sum().backward()
    assert profiler.get_metrics().flops == 7 * 2 * q.numel() * k.shape[2]


def test_gemm_can_be_differentiated_twice(device):
    def penalty_gradients(product, dtype):
        a, b = (x.to(dtype) for x in leaves((5, 7), (7, 3), dtype=torch.float32, device=device))
        (grad_a,) = torch.autograd.grad(product(a, b).sin().sum(), a, create_graph=True)
        return [x.float() for x in torch.autograd.grad(grad_a.square().sum(), (a, b))]

    ours, exact = (
        penalty_gradients(lab.gemm, torch.float32),
        penalty_gradients(torch.mm, torch.double),
    )
    torch.testing.assert_close(ours, exact, rtol=1e-4, atol=1e-4)


def test_attention_cannot_be_differentiated_twice():
    q, k, v = qkv()
    (grad_q,) = torch.autograd.grad(lab.flash_attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(lab.InputError, match="flash_attention_backward has no gradient"):
        (grad_q.sum() + q.sum()).backward()


@pytest.mark.parametrize("autocast", [False, True])
def test_no_gradient_is_dropped_in_silence(autocast):
    (q, k, v), (a,) = qkv(1), leaves((8, 8))
    calls = [
        lambda: lab.naive_attention(q, k, v),
        lambda: lab.tiled_attention(q, k, v),
        lambda: lab.decode_attention(q, k, v),
        lambda: lab.quantize_kv_fp8(k),
        lambda: lab.stage("attention/flash")(q, k, v),
        lambda: lab.flash_attention(q, k, v, out=torch.empty_like(q)),
        lambda: lab.gemm(a, a, out=torch.empty_like(a)),
        lambda: lab.tensor_core_gemm(a.detach(), a.detach(), out=a.clone()),
    ]
    for refused in calls:
        with (
            torch.autocast("cpu", torch.float16, enabled=autocast),
            pytest.raises(lab.InputError, match="requires a gradient"),
        ):
            refused()


@pytest.mark.parametrize("autocast", [False, True])
def test_forward_mode_is_refused(autocast):
    (q, k, v), a = detached(qkv(1)), normal(8, 8)
    calls = [(lambda x, op=op: op(x, k, v), q) for op in [*ATTENTION_OPS, lab.decode_attention]]
    calls += [(lambda x, op=op: op(a, x), a) for op in (lab.gemm, lab.tensor_core_gemm)]
    calls += [(lambda x: OPS.gemm(a, x, None, 1.0, 0.0), a), (lab.quantize_kv_fp8, k)]
    with torch.autocast("cpu", torch.float16, enabled=autocast):
        for fn, x in calls:
            with forward_ad.dual_level(), pytest.raises(lab.InputError, match="has a tangent"):
                fn(forward_ad.make_dual(x, x))
        with pytest.raises(lab.InputError, match="has a tangent"):
            torch.func.jvp(lambda x: lab.gemm(a, x), (a,), (a,))
        with forward_ad.dual_level():  # tensors that have none are welcome
            assert_right(lab.gemm(a, a), expected_gemm(a, a))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gemm_follows_autocast(dtype, device):
    a, b, c = leaves((8, 16), (16, 8), (8,), dtype=torch.float32, device=device)
    low = [x.detach().to(dtype) for x in (a, b, c)]
    with torch.autocast(device, dtype):
        result = lab.gemm(a, b, beta=1, c=c)
        unchanged = lab.gemm(*detached((a, b)), out=torch.empty(8, 8, device=device))
    assert torch.equal(result, lab.gemm(*low[:2], beta=1, c=low[2]))
    assert result.dtype == dtype
    assert_right(unchanged, expected_gemm(*detached((a, b))))
    result.sum().backward()
    assert torch.equal(a.grad, lab.gemm(torch.ones_like(result), low[1].t()).float())


def test_tensor_core_gemm_takes_float32_under_autocast(device):
    a, b, c = detached(leaves((24, 40), (40, 16), (16,), dtype=torch.float32, device=device))
    for out_dtype in (torch.float32, torch.float16):
        with torch.autocast(device, torch.float16):
            result = lab.tensor_core_gemm(a, b, beta=1, c=c, out_dtype=out_dtype)
        assert result.dtype == out_dtype
        assert_right(result, expected_gemm(a.half(), b.half(), beta=1, c=c.to(out_dtype)))


@pytest.mark.parametrize("op", [*ATTENTION_OPS, lab.decode_attention])
def test_attention_follows_autocast(op, device):
    inputs = detached(qkv(1, dtype=torch.float32, device=device))
    with torch.autocast(device, torch.float16):
        result = op(*inputs)
    assert result.dtype == torch.float16
    assert torch.equal(result, op(*(x.half() for x in inputs)))


def test_autocast_leaves_an_fp8_cache_alone(device):
    q, k, v = detached(qkv(1, device=device))
    caches = [lab.quantize_kv_fp8(x) for x in (k, v)]
    with torch.autocast(device, torch.float16):
        result = lab.decode_attention(q.float(), *caches)
    assert torch.equal(result, lab.decode_attention(q, *caches))


def test_a_plain_call_does_not_go_through_the_dispatcher():
    def dispatched(*inputs):
        with torch.autograd.profiler.profile() as profile:
            lab.flash_attention(*inputs)
        return any(event.name.startswith("llmspeed_lab::") for event in profile.function_events)

    assert dispatched(*qkv())
    assert not dispatched(*detached(qkv()))
    with torch.no_grad():
        assert not dispatched(*qkv())


def test_a_tracer_sees_the_op():
    a = normal(8, 8)
    graph = make_fx(lambda x: lab.gemm(x, x), tracing_mode="fake")(a)
    assert_right(graph(a), expected_gemm(a, a))


def sample_arguments(name, device):
    lens = torch.tensor([30, 11], device=device)
    q, k, v = qkv(1 if name == "decode_attention" else 20, device=device)
    a, weight, c = leaves((24, 40), (16, 40), (16,), device=device)
    if name.endswith("gemm"):
        return a, weight.t(), c, 0.5, 2.0, *([torch.float16] if name != "gemm" else [])
    if name == "flash_attention":
        return q, k, v, None, lens, None, True, 10
    q, k, v = detached((q.transpose(1, 2).contiguous().transpose(1, 2), k, v))
    if name == "decode_attention":
        return q, k, v, None, lens, 0.1, None, None
    forward = (q, k, v, None, lens, None, True, 10)
    if name == "flash_attention_backward":
        out, lse = OPS.flash_attention(*forward)
        return out.cos(), None, out, lse, *forward
    return forward


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("gemm", "tensor_core_gemm", "flash_attention", "flash_attention_backward"),
        *("naive_attention", "tiled_attention", "decode_attention"),
    ],
)
def test_opcheck(name, device):
    verdicts = torch.library.opcheck(getattr(OPS, name).default, sample_arguments(name, device))
    assert set(verdicts.values()) == {"SUCCESS"}


def attention_layer(x, weight, offset):
    packed = lab.tensor_core_gemm(x, weight.t(), out_dtype=torch.float16)
    q, k, v = packed.view(1, -1, 3, 2, 64).permute(2, 0, 3, 1, 4)
    mixed = lab.flash_attention(q, k, v, is_causal=True, causal_offset=offset)
    return lab.gemm(mixed.transpose(1, 2).flatten(2)[0], weight[:128], 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_a_compiled_step_is_the_eager_one_at_any_length(backend, device):
    def step(layer, length):
        x, weight = leaves((length, 16), (384, 16), dtype=torch.float32, device=device)
        with torch.autocast(device, torch.float16):
            y = layer(x / 4, weight, length // 4)
        return y, *torch.autograd.grad(y.float().square().mean(), (x, weight))

    torch.compiler.reset()
    compiled = torch.compile(attention_layer, fullgraph=True, dynamic=True, backend=backend)
    for length, stance in [(24, "default"), (37, "fail_on_recompile")]:
        with torch.compiler.set_stance(stance):
            results = step(compiled, length)
        torch.testing.assert_close(results, step(attention_layer, length))


@pytest.mark.slow
def test_compiled_inference(device):
    def infer(q, k, v, keys, values, lens, total):
        lab.gemm(k[0, 0], v[0, 0], beta=1, trans_a=True, c=total, out=total)
        out, lse = lab.flash_attention(q, k, v, out=torch.empty_like(q), return_lse=True)
        decoded = lab.decode_attention(q, keys, values, lens)
        return out, lse, decoded, lab.naive_attention(q, k, v), lab.tiled_attention(q, k, v, 0.3)

    q, k, v = detached(qkv(1, device=device))
    inputs = (q, k, v, *map(lab.quantize_kv_fp8, (k, v)), torch.tensor([30, 7], device=device))
    totals = [normal(64, 64, device=device) for _ in range(2)]
    compiled = torch.compile(infer, fullgraph=True, backend="aot_eager")
    results = compiled(*inputs, totals[0]), infer(*inputs, totals[1])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert torch.equal(*totals)


@pytest.mark.slow
def test_compiling_drops_no_gradient_either():
    q, k, v = qkv()
    a = normal(8, 8)
    calls = {
        "requires a gradient": lambda: lab.naive_attention(q, k, v),
        "only without out=": lambda: lab.flash_attention(q, k, v, out=torch.empty_like(q)),
        "has a tangent": lambda: torch.func.jvp(lambda x: lab.gemm(a, x), (a,), (a,)),
    }
    for message, refused in calls.items():
        with pytest.raises(lab.InputError, match=message):
            torch.compile(refused, backend="aot_eager")()


@pytest.mark.slow
def test_training_imports_no_compiler():
    code = """
import sys, torch, llmspeed_lab as lab
a = torch.ones(8, 8, requires_grad=True)
lab.gemm(a, a).sum().backward()
print(a.grad[0, 0].item(), "torch._dynamo" in sys.modules)
"""
    assert output_of(start_python(code)) == "16.0 False"


def test_a_few_steps_of_training_follow_sdpa(device):
    def losses(attention):
        inputs, target = qkv(dtype=torch.float32, device=device), normal(2, 2, 20, 64, seed=9)
        for _ in range(4):
            loss = (attention(*inputs) - target.to(device)).square().sum()
            gradients = torch.autograd.grad(loss, inputs)
            inputs = [x - 0.1 * gradient for x, gradient in zip(inputs, gradients, strict=True)]
            yield loss.item()

    ours = list(losses(lambda *x: lab.flash_attention(*x, is_causal=True)))
    assert ours == pytest.approx(
        list(losses(lambda *x: sdpa(*x, is_causal=True, enable_gqa=True))), rel=1e-4
    )
    assert ours[-1] < 0.8 * ours[0]
