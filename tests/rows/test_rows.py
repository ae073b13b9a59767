"""rows/add, rows/sum, softmax, rms_norm and swiglu against float64."""

import math

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.dtypes import DTYPES
from llmspeed_lab.families.rows import AddCase, NormCase, SoftmaxCase, SumCase, SwigluCase
from tests.support import all_checked, assert_repeatable, assert_right, checked, laid_out, normal

OPS = {
    "add": (lab.stage("rows/add"), AddCase, {}),
    "sum": (lab.stage("rows/sum"), SumCase, {}),
    "softmax": (lab.softmax, SoftmaxCase, {}),
    "rms_norm": (lab.rms_norm, NormCase, {}),
    "add_rms_norm": (lab.rms_norm, NormCase, {"residual": True}),
    "swiglu": (lab.swiglu, SwigluCase, {}),
}
EACH_OP = pytest.mark.parametrize("op", OPS)
REDUCING = pytest.mark.parametrize("op", ["softmax", "add_rms_norm"])


def case_of(op, rows, cols, dtype="fp16"):
    fn, kind, fields = OPS[op]
    case = kind(rows, cols, dtype, **fields)
    return case.bind(fn), case


def check(op, rows, cols, device, dtype="fp16", arrange=lambda x: x, scale=1):
    fn, case = case_of(op, rows, cols, dtype)
    inputs = [arrange(x) for x in case.make_inputs(device, scale=scale)]
    assert_right(checked(fn, *inputs), case.expected(*inputs))


@EACH_OP
@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (9, 7), (5, 768), (3, 4097)])
def test_awkward_lengths(op, rows, cols, device):
    check(op, rows, cols, device)


@EACH_OP
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_the_other_dtypes(op, dtype, device):
    check(op, 3, 1001, device, dtype, scale=10)


@EACH_OP
@pytest.mark.parametrize("layout", ["transposed", "padded", "offset", "stepped"])
def test_any_strides_and_offsets(op, layout, device):
    def arrange(x):
        return laid_out(x, layout if x.ndim > 1 or layout != "transposed" else "stepped")

    check(op, 5, 300, device, arrange=arrange)


@all_checked
@EACH_OP
@pytest.mark.parametrize("shape", [(24,), (2, 3, 24), (0, 24), (3, 0), (2, 0, 24)])
def test_any_leading_dimensions_and_empty_tensors(op, shape, device):
    fn, case = case_of(op, math.prod(shape[:-1]), shape[-1])
    inputs = [x.view(shape) if x.ndim > 1 else x for x in case.make_inputs(device)]
    if len(shape) == 3:  # which no one stride walks through
        inputs = [x.transpose(0, 1) if x.ndim > 1 else x for x in inputs]
    result = fn(*inputs)
    assert result.shape == case.pytorch(*inputs).shape
    if result.numel():
        assert_right(result, case.expected(*inputs))


@REDUCING
@pytest.mark.parametrize("arch", [75, 90])
def test_rows_that_outgrow_a_block(op, arch, imitate, device):
    if device == "cpu" or arch < 90:
        imitate(arch)
    check(op, 2, 40001, device)


@REDUCING
def test_the_longest_row(op, device):
    check(op, 1, 2**20, device)


@pytest.mark.gpu
@EACH_OP
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3000, 768), (700, 5120), (300, 50257), (70, 262144)])
def test_shapes_that_fill_a_gpu(op, dtype, shape):
    check(op, *shape, "cuda", dtype)


@pytest.mark.gpu
@EACH_OP
def test_more_than_two_billion_elements(op):
    rows = 2**31 // 4096 + 3
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB")
    fn, case = case_of(op, rows, 4096)
    inputs = case.make_inputs("cuda")
    last = [x[-5:] if x.ndim > 1 else x for x in inputs]
    assert_right(fn(*inputs)[-5:], case.expected(*last))
    del inputs, last
    torch.cuda.empty_cache()


@pytest.mark.gpu
@REDUCING
@pytest.mark.parametrize("shape", [(300, 50257), (1, 2**20)])
def test_the_bits_never_vary(op, shape):
    fn, case = case_of(op, *shape)
    inputs = case.make_inputs("cuda")
    assert_repeatable(lambda: fn(*inputs)[-1].clone())


@all_checked
@pytest.mark.parametrize("passes", [1, 2, 3])
def test_softmax_of_masked_and_extreme_rows(passes, device):
    x = normal(6, 300, device=device)
    x[0], x[1, 1:], x[2], x[3, 5] = -math.inf, -math.inf, -60000, 60000
    x[4, 7], x[5, 7] = math.nan, math.inf
    result = lab.stage("rows/softmax")(x, passes=passes)
    assert_right(result[:4], SoftmaxCase(4, 300).expected(x[:4]))
    assert result[0].eq(0).all()
    assert result[4:].isnan().all()


def test_rms_norm_of_huge_and_of_zero_rows(device):
    x, weight = normal(2, 300, device=device), normal(300, device=device, seed=1)
    x[0], x[1] = 60000 * x[0].sign(), 0
    result = lab.rms_norm(x, weight)
    assert torch.equal(result, x.sign() * weight)


def test_rms_norm_returns_the_sum_and_takes_eps_and_a_float32_weight(device):
    x, residual = (normal(3, 301, device=device, seed=seed) for seed in (0, 1))
    weight = normal(301, dtype=torch.float32, device=device)
    result, total = lab.rms_norm(x, weight, 0.5, residual=residual)
    assert torch.equal(total, x + residual)
    exact = torch.nn.functional.rms_norm(total.double(), (301,), weight.double(), 0.5)
    torch.testing.assert_close(result, exact.half())


def test_swiglu_of_two_halves_and_of_extreme_gates(device):
    gate, up = normal(3, 608, device=device).chunk(2, -1)
    gate[0, :4] = torch.tensor([-60000, -100, 100, 0])
    assert_right(lab.swiglu(gate, up), SwigluCase(3, 304).expected(gate, up))


X, WEIGHT = normal(2, 8), normal(8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.softmax([1.0]), "x is a list"),
        (lambda: lab.softmax(X.double()), "x is torch.float64"),
        (lambda: lab.softmax(X[0, 0]), "x is a scalar"),
        (lambda: lab.softmax(X[0, :1].expand(2**20 + 1)), "up to 1,048,576"),
        (lambda: lab.softmax(X.clone().requires_grad_()), "requires a gradient"),
        (lambda: lab.rms_norm(X, WEIGHT[:7]), r"weight has shape \[7\]"),
        (lambda: lab.rms_norm(X, WEIGHT.bfloat16()), "weight is torch.bfloat16"),
        (lambda: lab.rms_norm(X, None), "weight is a NoneType"),
        (lambda: lab.rms_norm(X, WEIGHT, -1.0), "eps is -1.0"),
        (lambda: lab.rms_norm(X, WEIGHT, math.nan), "eps is nan"),
        (lambda: lab.rms_norm(X, WEIGHT, residual=X[:1]), "residual has shape"),
        (lambda: lab.rms_norm(X, WEIGHT.to("meta")), "weight"),
        (lambda: lab.swiglu(X, X.float()), "up is torch.float32"),
        (lambda: lab.swiglu(X, X[:, :4]), "up has shape"),
        (lambda: lab.stage("rows/softmax")(X, vectors=8, warps=32), "warps is 32"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(lab.InputError, match=message):
        call()


@all_checked
@pytest.mark.slow
def test_torch_compile_sees_whole_ops(device):
    def layer(x, weight):
        y, total = lab.rms_norm(x, weight, residual=x)
        return lab.softmax(lab.swiglu(lab.rms_norm(y, weight), total)), lab.sample(y, top_k=1)

    inputs = X.to(device), WEIGHT.to(device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, compiled(*inputs), layer(*inputs)))
