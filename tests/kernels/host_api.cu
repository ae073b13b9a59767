// A program in the style of a course's first weeks. Its first argument chooses what it does.
#include <cuComplex.h>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_profiler_api.h>
#include <curand_kernel.h>
#include <stdio.h>

#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#define CHECK(call)                                                           \
  do {                                                                        \
    const auto status = (call);                                               \
    if (status != 0) {                                                        \
      fprintf(stderr, "%s:%d: status %d\n", __FILE__, __LINE__, (int)status); \
      exit(EXIT_FAILURE);                                                     \
    }                                                                         \
  } while (0)

__constant__ float factors[2];
__device__ int calls;

__global__ void scale(float* x, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = x[i] * factors[0] + factors[1];
  if (threadIdx.x == 0) atomicAdd(&calls, 1);
}

__global__ void draw(float* sums, int count) {
  curandState state;
  curand_init(7, threadIdx.x, 0, &state);
  for (int i = 0; i < count; ++i) {
    const float uniform = curand_uniform(&state), normal = curand_normal(&state);
    atomicAdd(&sums[0], uniform / count / blockDim.x);
    atomicAdd(&sums[1], normal * normal / count / blockDim.x);
  }
}

template <class T>
T* managed(std::vector<float> values) {
  T* memory;
  CHECK(cudaMallocManaged(&memory, values.size() * sizeof(T)));
  for (size_t i = 0; i < values.size(); ++i) memory[i] = T(values[i]);
  return memory;
}

template <class T>
void show(const T* values, int n) {
  CHECK(cudaDeviceSynchronize());
  for (int i = 0; i < n; ++i) std::cout << float(values[i]) << (i + 1 < n ? " " : "\n");
}

void set_factors(float factor, float offset) {
  CHECK(cudaMemcpyToSymbol(factors, &factor, sizeof(float)));
  CHECK(cudaMemcpyToSymbol(factors, &offset, sizeof(float), sizeof(float)));
}

void streams() {
  set_factors(2, 1);
  float *pinned, *device;
  CHECK(cudaMallocHost(&pinned, 8 * sizeof(float)));
  CHECK(cudaMalloc(&device, 8 * sizeof(float)));
  cudaStream_t streams[2];
  for (int s = 0; s < 2; ++s) {
    float *host = pinned + 4 * s, *part = device + 4 * s;
    for (int i = 0; i < 4; ++i) host[i] = 4 * s + i;  // while the other half is on its way
    CHECK(cudaStreamCreateWithFlags(&streams[s], cudaStreamNonBlocking));
    CHECK(cudaMemcpyAsync(part, host, 16, cudaMemcpyHostToDevice, streams[s]));
    scale<<<1, 32, 0, streams[s]>>>(part, 4);
    CHECK(cudaMemcpyAsync(host, part, 16, cudaMemcpyDeviceToHost, streams[s]));
  }
  show(pinned, 8);
  int count;
  CHECK(cudaMemcpyFromSymbol(&count, calls, sizeof count));
  printf("%d calls\n", count);
  for (cudaStream_t stream : streams) CHECK(cudaStreamDestroy(stream));
  CHECK(cudaFreeHost(pinned));
}

void events() {
  cudaEvent_t start, stop;
  CHECK(cudaEventCreate(&start));
  CHECK(cudaEventCreate(&stop));
  CHECK(cudaProfilerStart());
  CHECK(cudaEventRecord(start));
  scale<<<1, 32>>>(managed<float>({1}), 1);
  CHECK(cudaEventRecord(stop));
  CHECK(cudaEventSynchronize(stop));
  CHECK(cudaProfilerStop());
  float ms, again;
  CHECK(cudaEventElapsedTime(&ms, start, stop));
  CHECK(cudaEventElapsedTime(&again, start, stop));
  printf("%d\n", ms > 0 && ms == again);
}

void graphs() {
  set_factors(2, 1);
  float* x = managed<float>({0, 5, 5});
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMemsetAsync(x + 1, 0, sizeof(float), stream));
  for (int n = 1; n <= 2; ++n) scale<<<1, 32, 0, stream>>>(x, n);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&ready, graph, NULL, NULL, 0));
  CHECK(cudaGraphDestroy(graph));
  show(x, 3);
  for (int i = 0; i < 2; ++i) CHECK(cudaGraphLaunch(ready, stream));
  show(x, 3);
}

void pitched() {
  const float matrix[2][3] = {{1, 2, 3}, {4, 5, 6}};
  float *device, corner[2][2];
  size_t pitch;
  CHECK(cudaMallocPitch(&device, &pitch, sizeof matrix[0], 2));
  CHECK(cudaMemcpy2D(device, pitch, matrix, 12, 12, 2, cudaMemcpyHostToDevice));
  CHECK(cudaMemset2D(device + 2, pitch, 0, 4, 2));
  CHECK(cudaMemcpy2D(corner, 8, device + 1, pitch, 8, 2, cudaMemcpyDeviceToHost));
  show(&corner[0][0], 4);
}

void device() {
  cudaDeviceProp device;
  CHECK(cudaGetDeviceProperties(&device, 0));
  int shared, blocks, grid, block;
  CHECK(cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlock, 0));
  CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scale, 256, 0));
  CHECK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, scale));
  printf("%d %d %d %d\n", device.warpSize, shared,
         blocks * 256 == device.maxThreadsPerMultiProcessor,
         grid * block == device.multiProcessorCount * device.maxThreadsPerMultiProcessor);
  printf("%s: %s\n", cudaGetErrorName(cudaErrorMemoryAllocation),
         cudaGetErrorString(cudaError_t(2)));
}

// Of a row-major 2 x 3 matrix, which cuBLAS sees as a 3 x 2 one.
void blas() {
  cublasHandle_t handle;
  CHECK(cublasCreate(&handle));
  const float one = 1, two = 2, zero = 0;
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  float *a = managed<float>(values), *c = managed<float>({NAN, NAN, NAN, NAN, 7, 7}), dot;
  CHECK(cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &one, a, 3, a, 3, &zero, c, 2));
  show(c, 6);
  half* halves = managed<half>(values);
  CHECK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 3, &two, halves, CUDA_R_16F, 2, halves,
                     CUDA_R_16F, 3, &one, c, CUDA_R_32F, 3, CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT));
  show(c, 6);
  const half half_one = 1.0f, half_zero = 0.0f;
  half* products = managed<half>({0, 0, 0});
  CHECK(cublasHgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &half_one, halves, 1,
                                  2, halves, 2, 0, &half_zero, products, 1, 1, 3));
  show(products, 3);
  CHECK(cublasSgemv(handle, CUBLAS_OP_T, 3, 2, &one, a, 3, a, 2, &zero, c, 1));
  CHECK(cublasSaxpy(handle, 2, &two, a, -1, c, 1));
  CHECK(cublasSdot(handle, 2, c, 1, a, 1, &dot));
  printf("%g %g %g\n", c[0], c[1], dot);
  CHECK(cublasDestroy(handle));
}

void blas_with_epilogue() {
  cublasLtHandle_t handle;
  cublasLtMatmulDesc_t matmul;
  cublasLtMatrixLayout_t square;
  CHECK(cublasLtCreate(&handle));
  CHECK(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  CHECK(cublasLtMatrixLayoutCreate(&square, CUDA_R_32F, 2, 2, 2));
  float *a = managed<float>({1, 2, 3, 4}), *bias = managed<float>({-12, 1});
  float* d = managed<float>({0, 0, 0, 0});
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_RELU_BIAS;
  const cublasOperation_t transpose = CUBLAS_OP_T;
  CHECK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, 4));
  CHECK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSB, &transpose, 4));
  CHECK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, 8));
  const float one = 1, zero = 0;
  CHECK(cublasLtMatmul(handle, matmul, &one, a, square, a, square, &zero, d, square, d, square,
                       nullptr, nullptr, 0, 0));
  show(d, 4);
}

void random_numbers() {
  float* sums = managed<float>({0, 0});
  draw<<<1, 64>>>(sums, 256);
  CHECK(cudaDeviceSynchronize());
  printf("%.1f %.1f\n", sums[0], sums[1]);
}

void complex_numbers() {
  const cuComplex z = make_cuComplex(3, 4), i = make_cuComplex(0, 1);
  const cuComplex w = cuCdivf(cuCmulf(z, cuConjf(z)), cuCsubf(cuCaddf(z, i), z));
  printf("%g %g %g\n", cuCrealf(w), cuCimagf(w), cuCabs(make_cuDoubleComplex(3, 4)));
}

void host_cpp() {
  const auto shared = std::make_shared<std::string>("caught");
  try {
    throw std::runtime_error(*std::shared_ptr<std::string>(shared));
  } catch (const std::exception& error) {
    std::cout << error.what() << ", ";
    printf("in order\n");
  }
}

// Each of these has a mistake, on the line that says so.
void reads_too_early() {
  float* x = managed<float>({1});
  scale<<<1, 32>>>(x, 1);
  printf("%g\n", x[0]);  // reads_too_early
}

void writes_too_early() {
  float *pinned, *device;
  cudaMallocHost(&pinned, 4);
  cudaMalloc(&device, 4);
  cudaMemcpyAsync(device, pinned, 4, cudaMemcpyHostToDevice);
  pinned[0] = 1;  // writes_too_early
}

void passes_host_memory() {
  std::vector<float> x(4);
  scale<<<1, 32>>>(x.data(), 4);
}

void copies_the_wrong_way() {
  float host[1] = {}, *device;
  cudaMalloc(&device, 4);
  cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice);  // copies_the_wrong_way
}

void frees_the_wrong_way() {
  float* pinned;
  cudaMallocHost(&pinned, 4);
  cudaFree(pinned);  // frees_the_wrong_way
}

void never_records() {
  cudaEvent_t event;
  float ms;
  cudaEventCreate(&event);
  cudaEventElapsedTime(&ms, event, event);  // never_records
}

void never_creates() {
  cudaEventRecord(cudaEvent_t());  // never_creates
}

void overruns_in_blas() {
  cublasHandle_t handle;
  cublasCreate(&handle);
  float *a = managed<float>({1, 2, 3}), one = 1;
  cublasSscal(handle, 4, &one, a, 1);  // overruns_in_blas
}

#define NAMED(function) {#function, function}

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> choices = {
      NAMED(streams),
      NAMED(events),
      NAMED(graphs),
      NAMED(pitched),
      NAMED(device),
      NAMED(blas),
      NAMED(blas_with_epilogue),
      NAMED(random_numbers),
      NAMED(complex_numbers),
      NAMED(host_cpp),
      NAMED(reads_too_early),
      NAMED(writes_too_early),
      NAMED(passes_host_memory),
      NAMED(copies_the_wrong_way),
      NAMED(frees_the_wrong_way),
      NAMED(never_records),
      NAMED(never_creates),
      NAMED(overruns_in_blas),
  };
  choices.at(argv[1])();
}
