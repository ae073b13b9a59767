// launch_with_shared() and its relatives, for kernels that use TMA and clusters.
#pragma once
#include "../common/launch.cuh"

// shared_memory(), aligned for TmaTile.
template <class Shared>
__device__ __forceinline__ Shared& tma_shared_memory() {
  extern __shared__ __align__(1024) char tma_shared_bytes[];
  return *reinterpret_cast<Shared*>(tma_shared_bytes);
}

inline int count_multiprocessors() {
  int device, count = 1;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device);
  return count;
}

// An `early` kernel may start while the stream's previous one is still running (programmatic
// dependent launch), and must call ptx::wait_for_previous_kernel().
template <class Shared, class Params>
cudaError_t launch_clusters(void (*kernel)(Params), dim3 clusters, dim3 cluster, int threads,
                            bool early, cudaStream_t stream, const Params& params) {
  check_shared_bytes<sizeof(Shared)>();
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));

  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = early;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {cluster.x, cluster.y, cluster.z};
  const unsigned used = cluster.x * cluster.y * cluster.z > 1 ? 2 : 1;
  const dim3 grid(clusters.x * cluster.x, clusters.y * cluster.y, clusters.z * cluster.z);
  const cudaLaunchConfig_t configuration = {grid,   dim3(threads), sizeof(Shared),
                                            stream, attributes,    used};
  cudaLaunchKernelEx(&configuration, kernel, params);
  return cudaGetLastError();
}
