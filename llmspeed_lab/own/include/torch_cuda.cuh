// What sources use of ATen/cuda and c10/cuda, whose headers only a CUDA build of torch can read.
#pragma once

// A call is made on its tensors' device and in PyTorch's current stream, so little is left to do.
namespace c10::cuda {

struct CUDAStream {
  cudaStream_t stream() const { return lab::current_stream; }
  operator cudaStream_t() const { return stream(); }
  void synchronize() const { cudaStreamSynchronize(stream()); }
};

inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }

struct CUDAGuard {
  template <class Device>
  explicit CUDAGuard(Device) {}
};
using OptionalCUDAGuard = CUDAGuard;

inline cudaDeviceProp* getCurrentDeviceProperties() {
  static thread_local cudaDeviceProp properties;
  static thread_local int known = -1;
  int device;
  cudaGetDevice(&device);
  if (std::exchange(known, device) != device) cudaGetDeviceProperties(&properties, device);
  return &properties;
}

}  // namespace c10::cuda

#define C10_CUDA_CHECK(call)                                                              \
  do {                                                                                    \
    const cudaError_t lab_error = (call);                                                 \
    TORCH_CHECK(lab_error == cudaSuccess, "CUDA error: ", cudaGetErrorString(lab_error)); \
  } while (false)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
