// The ways of declaring a kernel that a build's host side has to keep apart from the device's.
#include <cooperative_groups.h>
#include <mma.h>
#include <torch/extension.h>

namespace cg = cooperative_groups;
using namespace nvcuda;

__constant__ float weights[2];

namespace counters {
static __device__ int launches;
}

struct Scale {
  float factor;
  __device__ float operator()(float x) const { return __fmul_rn(x, factor); }
};

__device__ __forceinline__ int rank_in(const cg::thread_block& block) {
  return block.thread_rank();
}

__host__ __device__ constexpr int threads_for(int n) { return n; }

namespace {
template <class T, class Op, int STEP = 1>
__global__ void __launch_bounds__(64) apply(T* __restrict__ x, const Op op) {
  x[rank_in(cg::this_thread_block()) * STEP] = op(x[threadIdx.x * STEP]);
}
}  // namespace

static __global__ void add(float* x) { x[threadIdx.x] += weights[1]; }
static __global__ void add(float* x, int add) { x[threadIdx.x] += add; }

template <class... Numbers>
__global__ void add_all(float* x, Numbers... numbers) {
  x[threadIdx.x] += (numbers + ...);
}

template <int N>
__global__ void through_shared(float* x);

template <>
__global__ void through_shared<1>(float* x) {
  extern __shared__ float far[];
  far[15000 + threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = far[15000 + threadIdx.x] + 10000;
}

extern "C" __global__ void count() { ++counters::launches; }

// 2 * x + 11111, and how often it has been called.
std::tuple<torch::Tensor, int> run_all(torch::Tensor x) {
  float* data = x.data_ptr<float>();
  const int threads = threads_for(min(int(x.numel()), 64));
  const float values[] = {0, abs(-0.5f) * 2};
  cudaMemcpyToSymbol(weights, values, sizeof values);

  apply<<<1, threads>>>(data, Scale{2});
  add<<<1, threads>>>(data);
  add<<<dim3(1, 1), threads>>>(data, 10);
  add_all<<<1, threads>>>(data, 100, 1000.0);
  const auto kernel = through_shared<1>;
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 61000);
  kernel<<<1, threads, 61000>>>(data);
  if (threads > 0) count<<<1, 1>>>();

  int launches;
  cudaDeviceSynchronize();
  cudaMemcpyFromSymbol(&launches, counters::launches, sizeof launches);
  return {x, launches};
}
