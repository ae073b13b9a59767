// What <torch/extension.h> gives a source, from the few of PyTorch's headers that declare it: all
// of them take six times as long to compile. See own/torch_sources.py, which adds those of the ops.
#ifndef LAB_TORCH_HEADERS
#define LAB_TORCH_HEADERS
#include <cuda_runtime.h>

#ifndef LAB_WHOLE_TORCH
#define AT_PER_OPERATOR_HEADERS
#endif

#ifdef LAB_NO_COMPLEX_NUMBERS
// Under nvcc, PyTorch's bring in much of Thrust.
#include <c10/util/Half.h>

#include <complex>
#pragma push_macro("__CUDACC__")
#undef __CUDACC__
#include <c10/util/complex.h>
#pragma pop_macro("__CUDACC__")
#endif

#ifdef LAB_ON_EMULATOR
// CUDA_KERNEL_ASSERT expects this of the C library's <assert.h>, and the emulator has its own.
#define __assert_fail(...) emu::reject("an assertion failed")

// The emulator's device is the CPU. So `x.is_cuda()` asks `x.is_cpu()`, and the class behind the
// older `x.type().is_cuda()`, which has no such method, gets it here.
#include <ATen/core/DeprecatedTypePropertiesRegistry.h>
#include <ATen/core/Generator.h>
#include <ATen/core/TensorBase.h>
#define is_cuda is_cpu
#define kCUDA kCPU
#include <ATen/core/DeprecatedTypeProperties.h>
#undef is_cuda
#undef kCUDA
#endif

#include <ATen/AccumulateType.h>
#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/CPUAllocator.h>

#include <deque>
#include <iostream>
#include <sstream>

#ifdef LAB_WHOLE_TORCH
#include <torch/all.h>
#else
namespace torch {
using namespace at;
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr Dtype kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr Dtype kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;
}  // namespace torch
#endif

#ifndef __CUDACC__
#define LAB_WITHOUT_NVCC  // the host compiler has precompiled this

// What the headers above give only to nvcc.
#undef C10_DEVICE
#undef C10_HOST_DEVICE
#define C10_DEVICE __device__
#define C10_HOST_DEVICE __host__ __device__

namespace torch::headeronly {
template <class T>
struct RestrictPtrTraits {
  using PtrType = T*;
};
}  // namespace torch::headeronly

namespace at {
using torch::headeronly::RestrictPtrTraits;
}
#endif

#endif
