// The ways to launch a kernel, and the attributes of launches and of kernels.
#pragma once
#include <utility>

#include "emulator.h"
#include "runtime_api.h"

enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize,
  cudaFuncAttributePreferredSharedMemoryCarveout,
  cudaFuncAttributeNonPortableClusterSizeAllowed,
  cudaFuncAttributeClusterSchedulingPolicyPreference,
};

enum cudaSharedCarveout {
  cudaSharedmemCarveoutDefault = -1,
  cudaSharedmemCarveoutMaxL1 = 0,
  cudaSharedmemCarveoutMaxShared = 100,
};

enum cudaLaunchAttributeID {
  cudaLaunchAttributeIgnore,
  cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributeCooperative,
  cudaLaunchAttributePriority,
  cudaLaunchAttributeProgrammaticStreamSerialization,
};

union cudaLaunchAttributeValue {
  struct {
    unsigned x, y, z;
  } clusterDim;
  int cooperative, priority, programmaticStreamSerializationAllowed;
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  cudaLaunchAttributeValue val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

namespace emu {

template <class Function>
struct Launch {
  Function kernel;
  Configuration configuration;

  template <class... Arguments>
  EMU_INLINE void operator()(Arguments... arguments) const {
    const auto bound = [kernel = kernel, arguments...] { kernel(arguments...); };
    const auto run = [](const void* call) { (*static_cast<decltype(bound)*>(call))(); };
    run_grid(configuration, {run, &bound, sizeof bound});
  }
};

// kernel<<<grid, block, shared_bytes, stream>>>
template <class Function>
EMU_INLINE Launch<Function> launch(Function kernel, dim3 grid, dim3 block, size_t shared_bytes = 0,
                                   cudaStream_t stream = nullptr) {
  return {kernel, {ARCH, grid, block, shared_bytes, stream}};
}

template <class... Parameters>
struct ConvertingLaunch {
  Launch<void (*)(Parameters...)> launch;
  EMU_INLINE void operator()(Parameters... arguments) const { launch(arguments...); }
};

// kernel<<<...>>> where the kernel's type is known, so that the host converts the arguments.
template <class... Parameters>
EMU_INLINE ConvertingLaunch<Parameters...> launch_converting(void (*kernel)(Parameters...),
                                                             dim3 grid, dim3 block,
                                                             size_t shared_bytes = 0,
                                                             cudaStream_t stream = nullptr) {
  return {launch(kernel, grid, block, shared_bytes, stream)};
}

EMU_INLINE Configuration configuration_of(const cudaLaunchConfig_t& how) {
  Configuration all = {ARCH, how.gridDim, how.blockDim, how.dynamicSmemBytes, how.stream};
  for (unsigned i = 0; i < how.numAttrs; ++i) {
    const auto& [id, value] = how.attrs[i];
    if (id == cudaLaunchAttributeClusterDimension) {
      all.cluster = {value.clusterDim.x, value.clusterDim.y, value.clusterDim.z};
    } else if (id == cudaLaunchAttributeCooperative) {
      all.is_cooperative = value.cooperative;
    } else if (id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      all.is_dependent = value.programmaticStreamSerializationAllowed;
    }
  }
  return all;
}

// For the calls that know a kernel only by its address, and get pointers to its arguments.
template <class Signature>
struct ByAddress;

template <class... Parameters>
struct ByAddress<void(Parameters...)> {
  static void launch(const void* function, const Configuration& configuration, void** arguments) {
    using Function = void (*)(Parameters...);
    [&]<size_t... I>(std::index_sequence<I...>) {
      Launch<Function>{Function(function),
                       configuration}(*static_cast<Parameters*>(arguments[I])...);
    }(std::index_sequence_for<Parameters...>());
  }
};

EMU_INLINE cudaError_t launch_by_address(const void* function, const Configuration& configuration,
                                         void** arguments) {
  kernel_at(function).launch(function, configuration, arguments);
  return cudaSuccess;
}

// Every __global__ function begins with a Kernel of its own, and returns if this says so.
template <class Signature>
EMU_INLINE bool introduce(Kernel& kernel) {
  if (!is_asked_for(kernel)) return false;
  kernel.launch = ByAddress<Signature>::launch;
  return true;
}

constexpr int launch_bounds(int most_threads = 1024, int = 0, int = 0) { return most_threads; }

}  // namespace emu

template <class... Parameters, class... Arguments>
EMU_INLINE cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* how,
                                          void (*kernel)(Parameters...), Arguments&&... arguments) {
  const emu::Launch<decltype(kernel)> launch = {kernel, emu::configuration_of(*how)};
  launch.template operator()<Parameters...>(arguments...);
  return cudaSuccess;
}

EMU_INLINE cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel,
                                           void** arguments) {
  return emu::launch_by_address(kernel, emu::configuration_of(*how), arguments);
}

template <class Function>
EMU_INLINE cudaError_t cudaLaunchKernel(Function* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  const emu::Configuration configuration = {ARCH, grid, block, shared_bytes, stream};
  return emu::launch_by_address((const void*)kernel, configuration, arguments);
}

template <class Function>
EMU_INLINE cudaError_t cudaLaunchCooperativeKernel(Function* kernel, dim3 grid, dim3 block,
                                                   void** arguments, size_t shared_bytes = 0,
                                                   cudaStream_t stream = nullptr) {
  emu::Configuration configuration = {ARCH, grid, block, shared_bytes, stream};
  configuration.is_cooperative = true;
  return emu::launch_by_address((const void*)kernel, configuration, arguments);
}

// Registers and static shared memory are not known here.
struct cudaFuncAttributes {
  size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
  int maxThreadsPerBlock, numRegs, maxDynamicSharedSizeBytes;
};

template <class Function>
EMU_INLINE cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Function* function) {
  const emu::Kernel& kernel = emu::kernel_at((const void*)function);
  const int allowed = kernel.allowed_shared_bytes < 0 ? 48 << 10 : kernel.allowed_shared_bytes;
  *attributes = {0, 0, 0, kernel.most_threads, 0, allowed};
  return cudaSuccess;
}

// The other attributes are hints.
template <class Function>
EMU_INLINE cudaError_t cudaFuncSetAttribute(Function* kernel, cudaFuncAttribute attribute,
                                            int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) {
    emu::allow_shared_bytes((const void*)kernel, value);
  }
  return cudaSuccess;
}

EMU_INLINE void cudaGridDependencySynchronize() { emu::wait_for_previous_kernel(); }
EMU_INLINE void cudaTriggerProgrammaticLaunchCompletion() { emu::let_next_kernel_start(); }
