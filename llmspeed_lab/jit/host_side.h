// What nvcc gives the host's side of a source, for when the host compiler builds that side alone.
// See split_build.py, and emulator/frontend/host_side.py, whose edits call these functions.
#pragma once
#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <math.h>
#include <stdlib.h>

#include <algorithm>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

// The runtime's overloads for kernels and variables are shown only to nvcc. The device's functions
// come with them, unless their headers seem to have been read.
#define __COMMON_FUNCTIONS_H__
#define __DEVICE_FUNCTIONS_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__
#define __CUDACC__
#include <cuda_runtime.h>
#undef __CUDACC__

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

// The runtime's calls that nvcc's own stubs make.
extern "C" {
void** __cudaRegisterFatBinary(const void* wrapper);
void __cudaRegisterFatBinaryEnd(void** handle);
void __cudaUnregisterFatBinary(void** handle);
void __cudaRegisterFunction(void** handle, const void* stub, const char* symbol, const char* name,
                            int thread_limit, void*, void*, void*, void*, void*);
void __cudaRegisterVar(void** handle, const void* shadow, const char* symbol, const char* name,
                       int is_extern, size_t bytes, int is_constant, int is_global);
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0,
                                     cudaStream_t stream = nullptr);
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t*);
}

namespace lab::host_side {

// The two compilers mangle a name alike, unless it is private to the file.
inline std::string plain_name(const std::string& symbol) {
  char* demangled = symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), 0, 0, 0) : 0;
  std::string name = demangled ? demangled : symbol;
  free(demangled);
  for (const char* scope : {"(anonymous namespace)", "_INTERNAL_"}) {
    for (size_t at; (at = name.find(scope)) != name.npos;) {
      name.erase(at, std::min(name.find("::", at), name.size()) + 2 - at);
    }
  }
  return name;
}

// What stands in host code for a kernel, or for a variable on the device.
struct StandIn {
  std::string name;
  const void* address;
  size_t bytes;  // 0 for a kernel
  bool is_constant;
};

inline std::vector<StandIn>& stand_ins() {
  static std::vector<StandIn> all;
  return all;
}

// A type that is declared inside a function is mangled as Z, the function, E, and its own name.
inline bool note_kernel(const void* stub, const std::string& local_type) {
  stand_ins().push_back({plain_name("_" + local_type.substr(0, local_type.rfind('E'))), stub});
  return true;
}

inline bool note_variable(const char* name, const volatile void* shadow, size_t bytes,
                          bool is_constant) {
  stand_ins().push_back({name, const_cast<const void*>(shadow), bytes, is_constant});
  return true;
}

// It is initialised when the library is loaded, whether or not the stub is ever called.
template <auto stub, class Local>
inline const bool is_noted = note_kernel((const void*)stub, typeid(Local).name());

template <auto stub, class Local, class... Parameters>
void launch(Parameters&... parameters) {
  void* arguments[] = {(void*)std::addressof(parameters)..., (void*)&is_noted<stub, Local>};
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  if (__cudaPopCallConfiguration(&grid, &block, &shared_bytes, &stream) != cudaSuccess) return;
  cudaLaunchKernel((const void*)stub, grid, block, arguments, shared_bytes, stream);
}

// Tells CUDA which of the device's symbols each stand-in is for. False if that is not clear.
bool attach(const void* fat_binary, const char* const* symbols, int count) {
  std::vector<std::string> names(count);
  std::transform(symbols, symbols + count, names.begin(), plain_name);
  for (const StandIn& each : stand_ins()) {
    if (std::ranges::count(names, each.name) != 1) return false;
  }

  static const struct {
    int magic, version;
    const void *data, *unused;
  } wrapper = {0x466243b1, 1, fat_binary, nullptr};
  static void** const handle = __cudaRegisterFatBinary(&wrapper);
  for (const StandIn& each : stand_ins()) {
    const char* symbol = symbols[std::ranges::find(names, each.name) - names.begin()];
    if (each.bytes) {
      __cudaRegisterVar(handle, each.address, symbol, symbol, 0, each.bytes, each.is_constant, 0);
    } else {
      __cudaRegisterFunction(handle, each.address, symbol, symbol, -1, 0, 0, 0, 0, 0);
    }
  }
  __cudaRegisterFatBinaryEnd(handle);
  atexit([] { __cudaUnregisterFatBinary(handle); });
  return true;
}

}  // namespace lab::host_side

// Their headers are left empty, but a source may name them outside its kernels.
namespace cooperative_groups {}
namespace nvcuda::wmma {}

template <class A, class B>
  requires std::is_arithmetic_v<std::common_type_t<A, B>>
std::common_type_t<A, B> min(A a, B b) {
  using Both = std::common_type_t<A, B>;
  return Both(b) < Both(a) || a != a ? b : a;
}

template <class A, class B>
  requires std::is_arithmetic_v<std::common_type_t<A, B>>
std::common_type_t<A, B> max(A a, B b) {
  using Both = std::common_type_t<A, B>;
  return Both(b) > Both(a) || a != a ? b : a;
}
