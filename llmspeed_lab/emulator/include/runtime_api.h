// The host's side of CUDA. A call that would fail ends with a KernelError, and so never returns an
// error code.
#pragma once
#include <string.h>

#include "emulator.h"

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
using cudaStream_t = struct CUstream_st*;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }

inline const char* cudaGetErrorString(cudaError_t error) {
  return error ? "invalid argument" : "no error";
}

inline const char* cudaGetErrorName(cudaError_t error) {
  return error ? "cudaErrorInvalidValue" : "cudaSuccess";
}

inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* count, cudaDeviceAttr, int) {
  *count = emu::MULTIPROCESSORS;
  return cudaSuccess;
}

// A launch has finished by the time that it returns.
inline cudaError_t cudaDeviceSynchronize() {
  emu::finish_launches();
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaDeviceSynchronize(); }

template <class T>
EMU_INLINE cudaError_t cudaMalloc(T** memory, size_t bytes) {
  *memory = static_cast<T*>(emu::allocate(bytes));
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaFree(void* memory) {
  emu::release(memory);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaMemsetAsync(void* start, int byte, size_t bytes,
                                       cudaStream_t = nullptr) {
  emu::check_device_range(start, bytes);
  emu::fill_bytes(start, byte, bytes);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaMemset(void* start, int byte, size_t bytes) {
  return cudaMemsetAsync(start, byte, bytes);
}

EMU_INLINE cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes,
                                       cudaMemcpyKind kind, cudaStream_t = nullptr) {
  const bool both = kind == cudaMemcpyDeviceToDevice;
  if (both || kind == cudaMemcpyHostToDevice) emu::check_device_range(to, bytes);
  if (both || kind == cudaMemcpyDeviceToHost) emu::check_device_range(from, bytes);
  emu::copy_bytes(to, from, bytes);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind);
}

template <class Symbol>
EMU_INLINE cudaError_t cudaMemcpyToSymbol(Symbol& symbol, const void* from, size_t bytes,
                                          size_t offset = 0, cudaMemcpyKind = cudaMemcpyDefault) {
  if (offset + bytes > sizeof symbol) emu::reject("cudaMemcpyToSymbol overruns its symbol");
  emu::copy_bytes((char*)&symbol + offset, from, bytes);
  return cudaSuccess;
}
