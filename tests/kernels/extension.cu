// An extension as people write it for torch.utils.cpp_extension.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#define CHECK_INPUT(x)                                                                            \
  TORCH_CHECK(x.is_cuda() && x.device().is_cuda() && x.type().is_cuda(), #x " must be on a GPU"); \
  TORCH_CHECK(x.is_contiguous(), #x " must be contiguous")

template <typename scalar_t>
__global__ void affine_kernel(const scalar_t* x, const scalar_t* bias, scalar_t* y, float a,
                              int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + (bias ? bias[i] : scalar_t(0));
}

torch::Tensor affine_cuda(torch::Tensor x, float a, std::optional<torch::Tensor> bias) {
  CHECK_INPUT(x);
  const at::cuda::CUDAGuard guard(x.device());
  auto y = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "affine", [&] {
    affine_kernel<scalar_t><<<(x.numel() + 31) / 32, 32, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), bias ? bias->data_ptr<scalar_t>() : nullptr, y.data_ptr<scalar_t>(),
        a, x.numel());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

using Matrix = torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits>;

__global__ void row_sums_kernel(const Matrix x, float* sums) {
  for (int column = 0; column < x.size(1); ++column) sums[threadIdx.x] += x[threadIdx.x][column];
}

// With more threads than rows, it overruns.
std::tuple<torch::Tensor, std::vector<at::Tensor>, int> row_sums(const torch::Tensor& x,
                                                                 at::IntArrayRef extra_threads) {
  auto sums = torch::full({x.size(0)}, 0, torch::dtype(torch::kFloat32).device(torch::kCUDA));
  row_sums_kernel<<<1, x.size(0) + extra_threads.size()>>>(
      x.packed_accessor32<float, 2, torch::RestrictPtrTraits>(), sums.data_ptr<float>());
  return {sums * 2, {x, sums}, sums.sum().item<int>()};
}

void takes_a_device(torch::Tensor x, torch::Device device) {}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.doc() = "An extension";
  m.def("affine", &affine_cuda, "a * x + bias", py::arg("x"), py::arg("a") = 0.5,
        py::arg("bias") = py::none());
  m.def("sums", torch::wrap_pybind_function(row_sums), "sums");
  m.def("greet", [](const std::string& name) { return "hello, " + name; });
}
