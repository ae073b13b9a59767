// Programmatic dependent launch: from sm_90, a kernel may start while the one before it is ending.
// On older GPUs the same source launches as usual.
#pragma once
#include "launch.cuh"
#include "ptx.cuh"
#if ARCH >= 90
#include "../hopper/async_ptx.cuh"
#endif

// Until this returns, a kernel may not write, and may read only what no running kernel writes.
__device__ __forceinline__ void wait_for_inputs() {
#if ARCH >= 90
  ptx::wait_for_previous_kernel();
#endif
}

// Once all blocks have said so, the next kernel's blocks start wherever there is room for them.
__device__ __forceinline__ void let_dependents_start() {
#if ARCH >= 90
  ptx::let_next_kernel_start();
#endif
}

struct LaunchShape {
  dim3 grid, block;
  unsigned cluster = 1;  // blocks, from sm_90
};

// A kernel that is launched `early` must call wait_for_inputs().
template <class Params>
cudaError_t launch_dependent(void (*kernel)(Params), LaunchShape shape, cudaStream_t stream,
                             const Params& params, bool early = true) {
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = early;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {shape.cluster, 1, 1};
  const unsigned used = ARCH < 90 ? 0 : shape.cluster > 1 ? 2 : 1;
  const cudaLaunchConfig_t configuration = {shape.grid, shape.block, 0, stream, attributes, used};
  cudaLaunchKernelEx(&configuration, kernel, params);
  return cudaGetLastError();
}
