// Streams and events. The work of all streams is done in the order in which the host asks for it.
#pragma once
#include "host_devices.h"

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
#define CUDART_CB
constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2,
                   cudaEventWaitDefault = 0;

namespace emu {
EMU_INLINE cudaError_t check(cudaStream_t stream) {
  if (stream > cudaStreamPerThread) check_handle(stream, Handle::stream);
  return cudaSuccess;
}

EMU_INLINE cudaError_t check(cudaEvent_t event) {
  check_handle(event, Handle::event);
  return cudaSuccess;
}
}  // namespace emu

EMU_INLINE cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return emu::answer(stream, emu::create(emu::Handle::stream));
}

EMU_INLINE cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

EMU_INLINE cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

inline cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  emu::answer(least, 0);
  return emu::answer(greatest, -5);
}

EMU_INLINE cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  emu::destroy(stream, emu::Handle::stream);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  emu::synchronize();
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaStreamQuery(cudaStream_t it) { return cudaStreamSynchronize(it); }

using cudaHostFn_t = void (*)(void*);
using cudaStreamCallback_t = void (*)(cudaStream_t, cudaError_t, void*);

EMU_INLINE cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  cudaStreamSynchronize(stream);
  function(data);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                             void* data, unsigned) {
  callback(stream, cudaStreamSynchronize(stream), data);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = cudaEventDefault) {
  return emu::answer(event, emu::create(emu::Handle::event));
}

EMU_INLINE cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cudaEventCreate(event, flags);
}

EMU_INLINE cudaError_t cudaEventDestroy(cudaEvent_t event) {
  emu::destroy(event, emu::Handle::event);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = nullptr) {
  emu::record_event(event);
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  emu::synchronize();
  return emu::check(event);
}

EMU_INLINE cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

EMU_INLINE cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned = 0) {
  emu::check(stream);
  return emu::check(event);
}

EMU_INLINE cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t stop) {
  return emu::answer(ms, emu::milliseconds_between(start, stop));
}
