"""Sources that were written for `load_inline`. All the cases share one build."""

import weakref

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.cli import main
from llmspeed_lab.jit import builder
from llmspeed_lab.jit.target import Target
from llmspeed_lab.jit.toolkit_choice import toolkit_to_compile
from llmspeed_lab.own.module import Module
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def extension():
    return lab.compile_kernel(ROOT / "tests" / "kernels" / "extension.cu")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_dispatch_defaults_and_keywords(extension, device, dtype):
    x = torch.arange(40, dtype=dtype, device=device)
    assert torch.equal(extension.affine(x), x / 2)
    assert torch.equal(extension.affine(x, bias=x, a=2), 3 * x)
    assert torch.equal(extension.affine_cuda(x, 4, None), 4 * x)


def test_strides_accessors_and_several_results(extension, device):
    x = torch.arange(6.0, device=device).view(3, 2).T
    doubled, (same, sums), total = extension.sums(x, [])
    assert (doubled.tolist(), sums.tolist(), total) == ([12, 18], [6, 9], 15)
    assert same is x


def test_a_lambda_with_strings(extension):
    assert extension.greet("café") == "hello, café"


def test_no_tensor_is_kept(extension, device):
    x = torch.ones(4, device=device)
    tensors = [weakref.ref(x), weakref.ref(extension.affine(x))]
    del x
    assert [each() for each in tensors] == [None, None]


def test_a_failed_check_is_an_error_with_its_text(extension, device):
    with pytest.raises(lab.KernelError, match=r"failed: x must be contiguous$"):
        extension.affine(torch.ones(4, device=device)[::2])
    with pytest.raises(lab.KernelError, match="not implemented for 'Long'"):
        extension.affine(torch.ones(4, dtype=torch.int64, device=device))


def test_it_is_checked_and_traced_in_the_tensors_that_it_makes(extension):
    with pytest.raises(lab.KernelError, match=r"(?s)out-of-bounds .*sums\[threadIdx.x\] \+="):
        extension.sums(torch.ones(1, 2).expand(3, 2), [1])
    trace = lab.trace(extension.affine, torch.ones(64))
    assert (trace.global_load_bytes, trace.global_store_bytes) == (256, 256)


def test_its_signature_is_shown(extension):
    assert repr(extension.sums) == (
        "sums(x: tensor, extra_threads: list[int64]) -> tuple[tensor, list[tensor], int32]"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("m.affine()", "takes 3 arguments, but got 0"),
        ("m.affine(x, 1, x, x)", "takes 3 arguments, but got 4"),
        ("m.affine(x, x=x)", "got x twice"),
        ("m.affine([1.0])", "x is a list, but must be a tensor"),
        ("m.affine(x, 'a')", "a is a str, but must be a number"),
        ("m.affine(x.requires_grad_())", "x requires a gradient"),
        ("m.sums(x, 1)", "extra_threads is a int, but must be a list"),
        ("m.takes_a_device(x, 'cpu')", "a C\\+\\+ type that Python cannot pass"),
    ],
)
def test_a_bad_call(extension, call, message):
    with pytest.raises(lab.InputError, match=message):
        eval(call, {"m": extension, "x": torch.ones(4)})


@pytest.mark.full
def test_the_many_ways_to_declare_a_kernel(device):
    module = lab.compile_kernel(ROOT / "tests" / "kernels" / "spelt_for_a_gpu.cu")
    x, launches = module.run_all(torch.arange(4.0, device=device))
    assert (x.tolist(), launches) == ([11111, 11113, 11115, 11117], 1)


@pytest.mark.full
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("name", ["extension.cu", "spelt_for_a_gpu.cu"])
def test_nvcc_is_spared_the_hosts_side(name, monkeypatch, tmp_path):
    """Building and loading take no GPU."""
    monkeypatch.setattr(Target, "toolkit", lambda target: toolkit_to_compile(target.arch))
    monkeypatch.setattr(builder, "build_and_load", lambda *_: pytest.fail("nvcc has built it all"))
    text = (ROOT / "tests" / "kernels" / name).read_text() + f"// not cached: {tmp_path}"
    module = Module(text, checked=False, target=Target(torch.device("cuda", 0), 90, 1))
    assert {"affine", "run_all"} & {*dir(module)}


@pytest.mark.full
def test_a_source_that_needs_more_than_the_lean_headers(device):
    text = """torch::Tensor plus_a_setting(torch::Tensor x) {
      const at::OptionalDeviceGuard guard(device_of(x));
      return x + at::globalContext().deterministicAlgorithms();
    }"""
    assert lab.compile_kernel(text).plus_a_setting(torch.ones(1, device=device)).item() == 1


WITH_MANAGED_MEMORY = """__managed__ int total;
__global__ void add_up(const float* x) { atomicAdd(&total, int(x[threadIdx.x])); }
int sum(torch::Tensor x) {
  add_up<<<1, x.numel()>>>(x.data_ptr<float>());
  cudaDeviceSynchronize();
  return total;
}
"""


@pytest.mark.gpu
@pytest.mark.full
def test_a_source_whose_host_side_needs_nvcc():
    assert lab.compile_kernel(WITH_MANAGED_MEMORY).sum(torch.ones(3, device="cuda")) == 3


@pytest.mark.full
def test_a_program_with_tensors(tmp_path, device, capfd):
    (tmp_path / "doubled.cu").write_text("""#include <torch/torch.h>
    __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
    int main() {
      auto x = torch::arange(4, torch::dtype(torch::kFloat32).device(torch::kCUDA));
      twice<<<1, 4>>>(x.data_ptr<float>());
      const auto on_host = x.cpu();
      std::cout << on_host.data_ptr<float>()[3] << " " << x.sum().item<float>() << std::endl;
      exit(7);
    }""")
    flags = ["--emulator"] * (device == "cpu")
    assert main(["run", str(tmp_path / "doubled.cu"), *flags]) == 7
    assert capfd.readouterr().out == "6 12\n"


WITH_THE_WHOLE_API = """\
#include <torch/extension.h>
__global__ void k(float* x) { x[threadIdx.x] += 1; }
torch::Tensor f(torch::Tensor x) {
  using namespace torch::indexing;
  torch::NoGradGuard guard;
  TORCH_CHECK(x.device().type() == at::DeviceType::CUDA);
  auto y = torch::nn::functional::relu(x.index({Slice(1, None)})).to(torch::kCUDA);
  k<<<1, y.numel()>>>(y.data_ptr<float>());
  return y;
}
"""


@pytest.mark.full
def test_a_source_that_needs_all_of_torchs_headers(device):
    x = torch.tensor([5.0, -1, 2], device=device)
    assert lab.compile_kernel(WITH_THE_WHOLE_API).f(x).tolist() == [1, 3]
