// The one device that the emulator has: its properties, its settings, and the occupancy calls.
#pragma once
#include "host.h"
#include "host_errors.h"

#define CUDART_VERSION 12040

enum cudaComputeMode {
  cudaComputeModeDefault,
  cudaComputeModeExclusive,
  cudaComputeModeProhibited,
  cudaComputeModeExclusiveProcess,
};

// Limits are the architecture's. The clocks and the bus are round numbers, and stand for no GPU's.
struct cudaDeviceProp {
  char name[256] = "llmspeed_lab's CPU emulator";
  int major = ARCH / 10, minor = ARCH % 10;
  int multiProcessorCount = emu::MULTIPROCESSORS, warpSize = 32;
  int maxThreadsPerBlock = 1024, maxThreadsDim[3] = {1024, 1024, 64};
  int maxGridSize[3] = {INT32_MAX, 65535, 65535};
  int maxThreadsPerMultiProcessor = 256 * emu::blocks_per_multiprocessor(ARCH, 256, 0);
  int maxBlocksPerMultiProcessor = emu::blocks_per_multiprocessor(ARCH, 1, 0);
  int regsPerBlock = 65536, regsPerMultiprocessor = 65536;
  size_t sharedMemPerBlock = 48 * 1024, sharedMemPerBlockOptin = MAX_SHARED_BYTES;
  size_t reservedSharedMemPerBlock = ARCH >= 80 ? 1024 : 0;
  size_t sharedMemPerMultiprocessor = sharedMemPerBlockOptin + reservedSharedMemPerBlock;
  size_t totalGlobalMem = emu::MOST_ALLOCATED_BYTES, totalConstMem = 65536;
  size_t memPitch = INT32_MAX, textureAlignment = 512;
  int l2CacheSize = 1 << 20, persistingL2CacheMaxSize = 0, accessPolicyMaxWindowSize = 0;
  int clockRate = 1'000'000, memoryClockRate = 1'000'000, memoryBusWidth = 256;
  int computeMode = cudaComputeModeDefault, integrated = 0, ECCEnabled = 0, tccDriver = 0;
  int kernelExecTimeoutEnabled = 0, isMultiGpuBoard = 0;
  int pciDomainID = 0, pciBusID = 0, pciDeviceID = 0;
  int deviceOverlap = 1, asyncEngineCount = 1, concurrentKernels = 1, streamPrioritiesSupported = 1;
  int unifiedAddressing = 1, canMapHostMemory = 1, managedMemory = 1, concurrentManagedAccess = 1;
  int pageableMemoryAccess = 0, pageableMemoryAccessUsesHostPageTables = 0;
  int hostNativeAtomicSupported = 0, memoryPoolsSupported = 1;
  int globalL1CacheSupported = 1, localL1CacheSupported = 1, computePreemptionSupported = 0;
  int cooperativeLaunch = 1, clusterLaunch = ARCH >= 90;
};

// clang-format off
#define EMU_ATTRIBUTES(X) \
  X(ComputeCapabilityMajor, major) X(ComputeCapabilityMinor, minor) \
  X(MultiProcessorCount, multiProcessorCount) X(WarpSize, warpSize) \
  X(MaxThreadsPerBlock, maxThreadsPerBlock) X(MaxBlockDimX, maxThreadsDim[0]) \
  X(MaxBlockDimY, maxThreadsDim[1]) X(MaxBlockDimZ, maxThreadsDim[2]) \
  X(MaxGridDimX, maxGridSize[0]) X(MaxGridDimY, maxGridSize[1]) X(MaxGridDimZ, maxGridSize[2]) \
  X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor) \
  X(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor) \
  X(MaxRegistersPerBlock, regsPerBlock) X(MaxRegistersPerMultiprocessor, regsPerMultiprocessor) \
  X(MaxSharedMemoryPerBlock, sharedMemPerBlock) \
  X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin) \
  X(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock) \
  X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor) \
  X(TotalConstantMemory, totalConstMem) X(MaxPitch, memPitch) X(L2CacheSize, l2CacheSize) \
  X(MaxPersistingL2CacheSize, persistingL2CacheMaxSize) X(ClockRate, clockRate) \
  X(MemoryClockRate, memoryClockRate) X(GlobalMemoryBusWidth, memoryBusWidth) \
  X(ComputeMode, computeMode) X(Integrated, integrated) X(EccEnabled, ECCEnabled) \
  X(KernelExecTimeout, kernelExecTimeoutEnabled) X(GpuOverlap, deviceOverlap) \
  X(AsyncEngineCount, asyncEngineCount) X(ConcurrentKernels, concurrentKernels) \
  X(UnifiedAddressing, unifiedAddressing) X(CanMapHostMemory, canMapHostMemory) \
  X(ManagedMemory, managedMemory) X(ConcurrentManagedAccess, concurrentManagedAccess) \
  X(PageableMemoryAccess, pageableMemoryAccess) X(MemoryPoolsSupported, memoryPoolsSupported) \
  X(CooperativeLaunch, cooperativeLaunch) X(ClusterLaunch, clusterLaunch)
// clang-format on

#define EMU_ENUMERATOR(name, field) cudaDevAttr##name,
enum cudaDeviceAttr { EMU_ATTRIBUTES(EMU_ENUMERATOR) };

EMU_INLINE cudaError_t cudaSetDevice(int device) {
  if (device != 0) emu::reject("invalid device ordinal: the emulator has only device 0,");
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  return cudaSetDevice(device);
}

#define EMU_ANSWER(name, field) attribute == cudaDevAttr##name ? int(properties.field):
EMU_INLINE cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaDeviceProp properties;
  *value = EMU_ATTRIBUTES(EMU_ANSWER) 0;
  return cudaSetDevice(device);
}

#undef EMU_ATTRIBUTES
#undef EMU_ENUMERATOR
#undef EMU_ANSWER

namespace emu {
template <class T, class Value>
EMU_INLINE cudaError_t answer(T* where, Value value) {
  if (where) *where = T(value);
  return cudaSuccess;
}
}  // namespace emu

inline cudaError_t cudaGetDevice(int* device) { return emu::answer(device, 0); }
inline cudaError_t cudaGetDeviceCount(int* count) { return emu::answer(count, 1); }
inline cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return emu::answer(can, 0); }
inline cudaError_t cudaDriverGetVersion(int* it) { return emu::answer(it, CUDART_VERSION); }
inline cudaError_t cudaRuntimeGetVersion(int* it) { return emu::answer(it, CUDART_VERSION); }

EMU_INLINE cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) {
  emu::reject("the emulator has only one device, and so no peer,");
}

EMU_INLINE cudaError_t cudaDeviceSynchronize() {
  emu::synchronize();
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
EMU_INLINE cudaError_t cudaDeviceReset() { return cudaDeviceSynchronize(); }

// Settings that change only a GPU's speed, or a limit that the emulator does not have.
constexpr unsigned cudaDeviceScheduleAuto = 0, cudaDeviceScheduleSpin = 1,
                   cudaDeviceScheduleYield = 2, cudaDeviceScheduleBlockingSync = 4,
                   cudaDeviceMapHost = 8;
enum cudaLimit {
  cudaLimitStackSize,
  cudaLimitPrintfFifoSize,
  cudaLimitMallocHeapSize,
  cudaLimitPersistingL2CacheSize,
};
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual,
};
enum cudaSharedMemConfig {
  cudaSharedMemBankSizeDefault,
  cudaSharedMemBankSizeFourByte,
  cudaSharedMemBankSizeEightByte,
};

inline cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetLimit(cudaLimit, size_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return cudaSuccess; }
inline cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }

inline cudaError_t cudaDeviceGetSharedMemConfig(cudaSharedMemConfig* banks) {
  return emu::answer(banks, cudaSharedMemBankSizeFourByte);
}

template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel, cudaFuncCache) {
  return cudaSuccess;
}

// Occupancy, by threads and dynamic shared memory. A kernel's registers are not known here.
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads,
                                                          size_t shared_bytes) {
  return emu::answer(blocks, emu::blocks_per_multiprocessor(ARCH, threads, shared_bytes));
}

// The largest block with which the most threads are resident, and a grid that fills the device.
template <class Kernel, class BytesForThreads>
cudaError_t cudaOccupancyMaxPotentialBlockSizeVariableSMem(int* grid, int* block, Kernel,
                                                           BytesForThreads shared_bytes,
                                                           int most_threads = 0) {
  int best = 0;
  *grid = *block = 0;
  for (int threads = most_threads > 0 && most_threads < 1024 ? most_threads : 1024; threads > 0;
       threads = (threads - 1) / 32 * 32) {
    const int blocks = emu::blocks_per_multiprocessor(ARCH, threads, shared_bytes(threads));
    if (blocks * threads <= best) continue;
    best = blocks * threads;
    *grid = blocks * emu::MULTIPROCESSORS;
    *block = threads;
  }
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel kernel,
                                               size_t shared_bytes = 0, int most_threads = 0) {
  const auto for_any_block = [=](int) { return shared_bytes; };
  return cudaOccupancyMaxPotentialBlockSizeVariableSMem(grid, block, kernel, for_any_block,
                                                        most_threads);
}
