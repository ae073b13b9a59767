// Stands in for CUDA's runtime, so that a launcher built by nvcc can run without a GPU. It starts
// no kernel, and prints what it was asked to start. jit/resources.py links it and reads the lines.
#include <cxxabi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

namespace {

struct Dim3 {
  unsigned x, y, z;
};

struct Configuration {
  Dim3 grid, block;
  size_t shared_bytes;
} pending;

constexpr int MAX_DYNAMIC_SHARED_SIZE = 8;  // in cudaFuncAttribute

}  // namespace

extern "C" {

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* symbol) {
  const char* name = abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr);
  printf("\n@function %p %s %s\n", kernel, symbol, name ? name : symbol);
}

int cudaFuncSetAttribute(const void* kernel, int attribute, int value) {
  if (attribute == MAX_DYNAMIC_SHARED_SIZE) printf("\n@allow %p %d\n", kernel, value);
  return 0;
}

// nvcc turns <<<...>>> into a push, a pop and a launch.
int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes) {
  pending = {grid, block, shared_bytes};
  return 0;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes) {
  *grid = pending.grid, *block = pending.block, *shared_bytes = pending.shared_bytes;
  return 0;
}

int cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void**, size_t shared_bytes) {
  printf("\n@launch %p %u %u %u %u %u %u %zu\n", kernel, grid.x, grid.y, grid.z, block.x, block.y,
         block.z, shared_bytes);
  fflush(stdout);  // the launcher may yet crash, on a result that no kernel has computed
  return 0;
}

// Newer toolkits launch through a handle.
int __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return 0;
}

int __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void**, size_t shared_bytes) {
  return cudaLaunchKernel(kernel, grid, block, nullptr, shared_bytes);
}

int cudaLaunchCooperativeKernel(const void* kernel, Dim3 grid, Dim3 block, void**, size_t bytes) {
  return cudaLaunchKernel(kernel, grid, block, nullptr, bytes);
}

// A cudaLaunchConfig_t begins as a Configuration does.
int cudaLaunchKernelExC(const Configuration* how, const void* kernel) {
  return cudaLaunchKernel(kernel, how->grid, how->block, nullptr, how->shared_bytes);
}

// Whatever is asked of the driver succeeds too.
int cudaGetDriverEntryPoint(const char*, int (**function)()) {
  *function = [] { return 0; };
  return 0;
}

int cudaGetDriverEntryPointByVersion(const char* name, int (**function)()) {
  return cudaGetDriverEntryPoint(name, function);
}

#define SUCCEEDS(name) \
  intptr_t name() { return 0; }
SUCCEEDS(__cudaRegisterFatBinary)
SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaRegisterVar)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(cudaDeviceSynchronize)
SUCCEEDS(cudaFree)
SUCCEEDS(cudaGetDevice)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaMalloc)
SUCCEEDS(cudaMemcpy)
SUCCEEDS(cudaMemcpyAsync)
SUCCEEDS(cudaMemcpyToSymbol)
SUCCEEDS(cudaMemset)
SUCCEEDS(cudaMemsetAsync)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaStreamIsCapturing)
SUCCEEDS(cudaStreamSynchronize)

int LAUNCHER(const void* params, void* stream);

// The parameters arrive on stdin. It is wrapped, because a reader's source may have a main too.
int __wrap_main() {
  static void *params[1024], *result;
  if (fread(params, 1, sizeof params, stdin) > 0) {
    if (FREE_STANDING) params[1] = &result;  // lab::Call::result, in cuda/common/launchers.cuh
    LAUNCHER(params, nullptr);
  }
  return 0;
}

}  // extern "C"
