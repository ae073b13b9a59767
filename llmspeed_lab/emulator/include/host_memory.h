// Allocating, copying and filling memory.
#pragma once
#include "host_streams.h"

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};

// Device memory.
template <class T>
EMU_INLINE cudaError_t cudaMalloc(T** memory, size_t bytes) {
  return emu::answer<T*>(memory, emu::allocate(bytes, emu::Memory::device));
}

template <class T>
EMU_INLINE cudaError_t cudaMallocAsync(T** memory, size_t bytes, cudaStream_t) {
  return cudaMalloc(memory, bytes);
}

template <class T>
EMU_INLINE cudaError_t cudaMallocPitch(T** memory, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(memory, *pitch * height);
}

EMU_INLINE cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  emu::release(memory, false);
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaFree(void* memory) {
  emu::synchronize();
  return cudaFreeAsync(memory, nullptr);
}

// cudaMallocAsync's pool keeps nothing here, so its threshold has no effect.
using cudaMemPool_t = struct CUmemPoolHandle_st*;
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold };

inline cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int) {
  return emu::answer(pool, nullptr);
}

inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return cudaSuccess;
}

inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  emu::answer(free, emu::MOST_ALLOCATED_BYTES);
  return emu::answer(total, emu::MOST_ALLOCATED_BYTES);
}

// Pinned memory.
constexpr unsigned cudaHostAllocDefault = 0, cudaHostAllocPortable = 1, cudaHostAllocMapped = 2,
                   cudaHostAllocWriteCombined = 4;
constexpr unsigned cudaHostRegisterDefault = 0, cudaHostRegisterPortable = 1,
                   cudaHostRegisterMapped = 2;

template <class T>
EMU_INLINE cudaError_t cudaMallocHost(T** memory, size_t bytes, unsigned = 0) {
  return emu::answer<T*>(memory, emu::allocate(bytes, emu::Memory::pinned));
}

template <class T>
EMU_INLINE cudaError_t cudaHostAlloc(T** memory, size_t bytes, unsigned flags) {
  return cudaMallocHost(memory, bytes, flags);
}

EMU_INLINE cudaError_t cudaFreeHost(void* memory) {
  emu::synchronize();
  emu::release(memory, true);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaHostRegister(void* start, size_t bytes, unsigned) {
  if (emu::memory_at(start) != emu::Memory::pageable) {
    emu::reject("cudaHostRegister was given memory that is pinned already, or the device's,");
  }
  emu::borrow(start, bytes, emu::Memory::pinned);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaHostUnregister(void* start) {
  emu::synchronize();
  emu::give_back(start);
  return cudaSuccess;
}

template <class T>
EMU_INLINE cudaError_t cudaHostGetDevicePointer(T** on_device, void* pinned, unsigned) {
  emu::check_device_range(pinned, 1);
  return emu::answer<T*>(on_device, pinned);
}

// Managed memory. It is in one place here, so advice and prefetches have nothing to move.
constexpr unsigned cudaMemAttachGlobal = 1, cudaMemAttachHost = 2, cudaMemAttachSingle = 4;
constexpr int cudaCpuDeviceId = -1;
enum cudaMemoryAdvise {
  cudaMemAdviseSetReadMostly = 1,
  cudaMemAdviseUnsetReadMostly,
  cudaMemAdviseSetPreferredLocation,
  cudaMemAdviseUnsetPreferredLocation,
  cudaMemAdviseSetAccessedBy,
  cudaMemAdviseUnsetAccessedBy,
};
enum cudaMemLocationType { cudaMemLocationTypeDevice = 1, cudaMemLocationTypeHost };
struct cudaMemLocation {
  cudaMemLocationType type;
  int id;
};

template <class T>
EMU_INLINE cudaError_t cudaMallocManaged(T** memory, size_t bytes, unsigned = cudaMemAttachGlobal) {
  return emu::answer<T*>(memory, emu::allocate(bytes, emu::Memory::managed));
}

// CUDA 12 names a place by a device's number, and CUDA 13 by a cudaMemLocation.
inline cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int) { return cudaSuccess; }
inline cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation) {
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t stream = 0) {
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned,
                                            cudaStream_t stream = nullptr) {
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void*, size_t = 0,
                                                unsigned = cudaMemAttachSingle) {
  return emu::check(stream);
}

enum cudaMemoryType {
  cudaMemoryTypeUnregistered,
  cudaMemoryTypeHost,
  cudaMemoryTypeDevice,
  cudaMemoryTypeManaged,
};
struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  void *devicePointer, *hostPointer;
};

inline cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* address) {
  const auto type = cudaMemoryType(emu::memory_at(address));
  void* const pointer = const_cast<void*>(address);
  *found = {type, 0, type == cudaMemoryTypeUnregistered ? nullptr : pointer,
            type == cudaMemoryTypeDevice ? nullptr : pointer};
  return cudaSuccess;
}

// Fills.
EMU_INLINE cudaError_t cudaMemsetAsync(void* start, int byte, size_t bytes,
                                       cudaStream_t stream = nullptr) {
  emu::check_device_range(start, bytes);
  emu::fill_bytes(start, byte, bytes);
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaMemset(void* start, int byte, size_t bytes) {
  cudaMemsetAsync(start, byte, bytes);
  if (emu::memory_at(start) != emu::Memory::device) emu::synchronize();
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaMemset2D(void* start, size_t pitch, int byte, size_t width,
                                    size_t height) {
  if (width > pitch) emu::reject("a row is wider than its pitch");
  for (size_t y = 0; y < height; ++y) cudaMemset((char*)start + y * pitch, byte, width);
  return cudaSuccess;
}

// Copies.
EMU_INLINE cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                       cudaMemcpyKind kind = cudaMemcpyDefault,
                                       cudaStream_t stream = nullptr) {
  const bool both = kind == cudaMemcpyDeviceToDevice;
  if (both || kind == cudaMemcpyHostToDevice) emu::check_device_range(to, bytes);
  if (both || kind == cudaMemcpyDeviceToHost) emu::check_device_range(from, bytes);
  emu::copy_bytes(to, from, bytes);
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind);
  return cudaDeviceSynchronize();
}

EMU_INLINE cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                                         size_t from_pitch, size_t width, size_t height,
                                         cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
  if (width > to_pitch || width > from_pitch) emu::reject("a row is wider than its pitch");
  for (size_t y = 0; y < height; ++y) {
    cudaMemcpyAsync((char*)to + y * to_pitch, (char*)from + y * from_pitch, width, kind, stream);
  }
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                    size_t width, size_t height, cudaMemcpyKind kind) {
  cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind);
  return cudaDeviceSynchronize();
}

// Symbols: __device__ and __constant__ variables.
namespace emu {
template <class Symbol>
EMU_INLINE char* in_symbol(Symbol& symbol, size_t offset, size_t bytes) {
  if (offset > sizeof symbol || bytes > sizeof symbol - offset)
    reject("a copy overruns its symbol");
  return (char*)&symbol + offset;
}
}  // namespace emu

template <class Symbol>
EMU_INLINE cudaError_t cudaMemcpyToSymbolAsync(Symbol& symbol, const void* from, size_t bytes,
                                               size_t offset = 0, cudaMemcpyKind = {},
                                               cudaStream_t stream = nullptr) {
  emu::copy_bytes(emu::in_symbol(symbol, offset, bytes), from, bytes);
  return emu::check(stream);
}

template <class Symbol>
EMU_INLINE cudaError_t cudaMemcpyToSymbol(Symbol& symbol, const void* from, size_t bytes,
                                          size_t offset = 0, cudaMemcpyKind = {}) {
  cudaMemcpyToSymbolAsync(symbol, from, bytes, offset);
  return cudaDeviceSynchronize();
}

template <class Symbol>
EMU_INLINE cudaError_t cudaMemcpyFromSymbolAsync(void* to, Symbol& symbol, size_t bytes,
                                                 size_t offset = 0, cudaMemcpyKind = {},
                                                 cudaStream_t stream = nullptr) {
  emu::copy_bytes(to, emu::in_symbol(symbol, offset, bytes), bytes);
  return emu::check(stream);
}

template <class Symbol>
EMU_INLINE cudaError_t cudaMemcpyFromSymbol(void* to, Symbol& symbol, size_t bytes,
                                            size_t offset = 0, cudaMemcpyKind = {}) {
  cudaMemcpyFromSymbolAsync(to, symbol, bytes, offset);
  return cudaDeviceSynchronize();
}

template <class Symbol>
EMU_INLINE cudaError_t cudaGetSymbolAddress(void** address, Symbol& symbol) {
  emu::borrow((void*)&symbol, sizeof symbol, emu::Memory::device);
  return emu::answer(address, (void*)&symbol);
}

template <class Symbol>
EMU_INLINE cudaError_t cudaGetSymbolSize(size_t* bytes, Symbol& symbol) {
  return emu::answer(bytes, sizeof symbol);
}
