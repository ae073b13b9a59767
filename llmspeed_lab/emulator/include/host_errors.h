// CUDA's error codes. The emulator returns none, but programs compare with them and return them.
#pragma once

#define EMU_ERRORS(X)                                                              \
  X(cudaSuccess, 0, "no error")                                                    \
  X(cudaErrorInvalidValue, 1, "invalid argument")                                  \
  X(cudaErrorMemoryAllocation, 2, "out of memory")                                 \
  X(cudaErrorInitializationError, 3, "initialization error")                       \
  X(cudaErrorInvalidConfiguration, 9, "invalid configuration argument")            \
  X(cudaErrorInvalidSymbol, 13, "invalid device symbol")                           \
  X(cudaErrorInvalidDevicePointer, 17, "invalid device pointer")                   \
  X(cudaErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy")      \
  X(cudaErrorInsufficientDriver, 35, "CUDA driver version is insufficient")        \
  X(cudaErrorInvalidDeviceFunction, 98, "invalid device function")                 \
  X(cudaErrorNoDevice, 100, "no CUDA-capable device is detected")                  \
  X(cudaErrorInvalidDevice, 101, "invalid device ordinal")                         \
  X(cudaErrorInvalidResourceHandle, 400, "invalid resource handle")                \
  X(cudaErrorNotReady, 600, "device not ready")                                    \
  X(cudaErrorIllegalAddress, 700, "an illegal memory access was encountered")      \
  X(cudaErrorLaunchOutOfResources, 701, "too many resources requested for launch") \
  X(cudaErrorPeerAccessAlreadyEnabled, 704, "peer access is already enabled")      \
  X(cudaErrorAssert, 710, "device-side assert triggered")                          \
  X(cudaErrorMisalignedAddress, 716, "misaligned address")                         \
  X(cudaErrorLaunchFailure, 719, "unspecified launch failure")                     \
  X(cudaErrorNotSupported, 801, "operation not supported")                         \
  X(cudaErrorUnknown, 999, "unknown error")

#define EMU_ENUMERATOR(name, code, text) name = code,
enum cudaError { EMU_ERRORS(EMU_ENUMERATOR) };
using cudaError_t = cudaError;

#define EMU_NAME(name, code, text) error == name ? #name:
inline const char* cudaGetErrorName(cudaError_t error) {
  return EMU_ERRORS(EMU_NAME) "unrecognized error code";
}

#define EMU_TEXT(name, code, text) error == name ? text:
inline const char* cudaGetErrorString(cudaError_t error) {
  return EMU_ERRORS(EMU_TEXT) "unrecognized error code";
}

#undef EMU_ERRORS
#undef EMU_ENUMERATOR
#undef EMU_NAME
#undef EMU_TEXT

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
