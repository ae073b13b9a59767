"""A reader's launchers under torch.compile."""

import pytest
import torch

import llmspeed_lab as lab

SOURCE = """
__device__ float offset;
__global__ void set_kernel(float value) { offset = value; }
__global__ void axpy_kernel(const float* x, const float* bias, float* y, float a, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + offset + (bias ? bias[i] : 0);
}
extern "C" void set_offset(float value) { set_kernel<<<1, 1>>>(value); }
extern "C" void set_offset_near(const float* x, float value) { set_kernel<<<1, 1>>>(value); }
extern "C" void axpy(const float* x, const float* bias, float* y, float a, int n, bool twice,
                     cudaStream_t stream) {
  axpy_kernel<<<(n + 63) / 64, 64, 0, stream>>>(x, bias, y, twice ? 2 * a : a, n);
}
extern "C" int blocks_for(int n) { return (n + 63) / 64; }
"""
pytestmark = pytest.mark.slow


@pytest.fixture
def module(device):
    torch.compiler.reset()
    module = lab.compile_kernel(SOURCE)
    module.set_offset_near(torch.zeros(1, device=device), 0)
    return module


def compiled(function, device, **options):
    """On a CPU, Inductor takes half a minute to build its own C++."""
    return torch.compile(
        function, backend="inductor" if device == "cuda" else "aot_eager", **options
    )


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_launcher_between_pytorchs_ops(module, device, fullgraph):
    def layer(x, bias, a):
        y = torch.empty_like(x)
        module.axpy(x + 1, bias, y, a, x.numel(), True)
        return y * 2

    layer = compiled(layer, device, fullgraph=fullgraph)
    for n, a, has_bias in ((5, 3.0, False), (70, 0.5, False), (200, 2, True)):
        x = torch.arange(n, dtype=torch.float32, device=device)
        expected = 2 * (2 * a * (x + 1) + (x if has_bias else 0))
        assert torch.equal(layer(x, x if has_bias else None, a), expected)


def test_a_launcher_itself_writes_a_view_of_its_argument(module, device):
    x = torch.ones(2, 4, device=device)
    compiled(module.axpy, device, fullgraph=True)(x[1], None, x[1], 3.0, 4, False)
    assert x.tolist() == [[1] * 4, [3] * 4]


def test_launches_that_write_no_tensor_keep_their_place(module, device):
    def twice(x):
        results = [torch.empty_like(x), torch.empty_like(x)]
        for value, y in zip((10.0, 20.0), results, strict=True):
            module.set_offset_near(x, value)
            module.axpy(x, None, y, 1.0, len(x), False)
        return torch.cat(results)

    assert compiled(twice, device, fullgraph=True)(torch.ones(1, device=device)).tolist() == [
        11,
        21,
    ]


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_returned_number(module, device, fullgraph):
    function = compiled(lambda x: x * module.blocks_for(len(x)), device, fullgraph=fullgraph)
    assert function(torch.ones(130, device=device))[0] == 3


def test_bad_arguments_get_the_same_errors(module, device):
    run = compiled(lambda x, y: module.axpy(x, None, y, 1.0, 4, False), device)
    y = torch.empty(4, device=device)
    with pytest.raises(lab.InputError, match=r"x is torch\.float16"):
        run(y.half(), y)
    with pytest.raises(lab.InputError, match="x requires a gradient"):
        run(torch.ones(4, device=device, requires_grad=True), y)
