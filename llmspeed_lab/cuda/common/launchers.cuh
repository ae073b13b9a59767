// Lets Python call a reader's functions and kernels, whatever their parameters. This is included
// before their source, and LAB_LAUNCHERS(first, lab::Bare<second>::start) follows it. See
// own/library.py.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <setjmp.h>
#include <stdint.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <type_traits>
#include <utility>

#define LAB_EXPORT extern "C" __attribute__((visibility("default")))

namespace lab {

union Slot {
  void* pointer;
  int64_t integer;
  double real;
};

struct Call {
  int64_t launcher;
  Slot* result;
  Slot arguments[1];  // as many as it takes
};

template <class T, class... Choices>
constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

// The name of the torch dtype. A vector has that of its elements.
template <class T>
const char* dtype_of() {
  if constexpr (is_one_of<T, float, float2, float3, float4>) return "float32";
  if constexpr (is_one_of<T, double, double2>) return "float64";
  if constexpr (is_one_of<T, __half, __half2>) return "float16";
  if constexpr (is_one_of<T, __nv_bfloat16, __nv_bfloat162>) return "bfloat16";
  if constexpr (is_one_of<T, int2, int3, int4>) return "int32";
  if constexpr (is_one_of<T, bool>) return "bool";
  if constexpr (std::is_enum_v<T>) return dtype_of<std::underlying_type_t<T>>();
  if constexpr (std::is_integral_v<T>) {
    constexpr const char* names[2][4] = {{"uint8", "uint16", "uint32", "uint64"},
                                         {"int8", "int16", "int32", "int64"}};
    return names[std::is_signed_v<T>][sizeof(T) < 8 ? sizeof(T) / 2 : 3];
  }
  return "other";
}

template <class T>
constexpr bool is_real = std::is_floating_point_v<T> || is_one_of<T, __half, __nv_bfloat16>;
template <class T>
constexpr bool is_number = is_real<T> || std::is_integral_v<T> || std::is_enum_v<T>;
// Python never calls a function that takes anything else.
template <class... T>
constexpr bool can_pass = ((std::is_pointer_v<T> || is_number<T>) && ...);

struct Type {
  const char *kind, *dtype;
};

template <class T>
Type type_of() {
  using Element = std::remove_all_extents_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_void_v<T>) return {"nothing", ""};
  if constexpr (is_one_of<T, cudaError_t>) return {"error", "int32"};
  if constexpr (is_one_of<T, cudaStream_t>) return {"stream", ""};
  if constexpr (std::is_pointer_v<T>) {
    return {std::is_const_v<Element> ? "input" : "output", dtype_of<std::remove_cv_t<Element>>()};
  }
  return {is_number<T> ? "number" : "other", dtype_of<T>()};
}

template <class T>
T unpack(Slot slot, cudaStream_t stream) {
  if constexpr (is_one_of<T, cudaStream_t>) {
    return stream;
  } else if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<T>(slot.pointer);
  } else if constexpr (is_real<T>) {
    return T(slot.real);
  } else {
    return T(slot.integer);
  }
}

template <auto function, class Signature = decltype(function)>
struct Launcher;

template <auto function, class Result, class... Parameters>
struct Launcher<function, Result (*)(Parameters...)> {
  // The result's type, then the parameters', then one with no kind.
  static const Type* types() {
    static const Type all[] = {type_of<Result>(), type_of<Parameters>()..., {}};
    return all;
  }

  static void call(const Call& call, cudaStream_t stream) {
    if constexpr (can_pass<Parameters...>) {
      call_with(call.arguments, call.result, stream, std::index_sequence_for<Parameters...>());
    }
  }

  template <size_t... I>
  static void call_with(const Slot* arguments, Slot* result, cudaStream_t stream,
                        std::index_sequence<I...>) {
    const auto run = [&] { return function(unpack<Parameters>(arguments[I], stream)...); };
    if constexpr (is_real<Result>) {
      result->real = double(run());
    } else if constexpr (is_number<Result>) {
      result->integer = int64_t(run());
    } else {
      run();
    }
  }
};

// The launcher of a kernel that has none of its own.
template <auto kernel, class Signature = decltype(kernel)>
struct Bare;

template <auto kernel, class... Parameters>
struct Bare<kernel, void (*)(Parameters...)> {
  static void start(unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                    unsigned block_y, unsigned block_z, int shared_bytes, Parameters... arguments) {
    if constexpr (can_pass<Parameters...>) {
      cudaFuncAttributes allowed = {};
      if (shared_bytes > 0) cudaFuncGetAttributes(&allowed, kernel);
      if (shared_bytes > allowed.maxDynamicSharedSizeBytes) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
      }
      const dim3 grid(grid_x, grid_y, grid_z), block(block_x, block_y, block_z);
      kernel<<<grid, block, shared_bytes>>>(arguments...);
    }
  }
};

static thread_local cudaStream_t current_stream;
static thread_local jmp_buf way_out;
static thread_local char why_it_gave_up[2000];
constexpr int GAVE_UP = -1;

static int give_up(const char* why) {
  snprintf(why_it_gave_up, sizeof why_it_gave_up, "%s", why);
  const int error = cudaGetLastError();
  return error ? error : GAVE_UP;
}

template <auto... functions>
struct Launchers {
  static const Type* types(int launcher) {
    const Type* all[] = {Launcher<functions>::types()...};
    return all[launcher];
  }

  static int launch(const Call& call, cudaStream_t stream) {
    constexpr void (*all[])(const Call&, cudaStream_t) = {Launcher<functions>::call...};
    current_stream = stream;
    if (setjmp(way_out)) return give_up("it called exit()");
    try {
      all[call.launcher](call, stream);
    } catch (const std::exception& error) {
      return give_up(error.what());
    } catch (const char* text) {
      return give_up(text);
    } catch (...) {
      return give_up("it threw an exception");
    }
    return cudaGetLastError();
  }
};

}  // namespace lab

#define LAB_LAUNCHERS(...)                                                \
  LAB_EXPORT const lab::Type* lab_types(int launcher) {                   \
    return lab::Launchers<__VA_ARGS__>::types(launcher);                  \
  }                                                                       \
  LAB_EXPORT int lab_launch(const lab::Call* call, cudaStream_t stream) { \
    return lab::Launchers<__VA_ARGS__>::launch(*call, stream);            \
  }

LAB_EXPORT const char* lab_describe_error(int code) {
  return code == lab::GAVE_UP ? lab::why_it_gave_up : cudaGetErrorString(cudaError_t(code));
}

// A textbook's error check ends in exit(), which would end the notebook.
[[noreturn]] static inline void lab_exit(int) { longjmp(lab::way_out, 1); }
namespace std {
using ::lab_exit;
}
#define exit(status) lab_exit(status)

#ifdef __NVCC__
// Textbooks launch into the default stream. The linker sends their calls here (--wrap), where that
// becomes PyTorch's current one. The first is what nvcc turns <<<...>>> into.
namespace lab {
static cudaStream_t or_current(cudaStream_t stream) { return stream ? stream : current_stream; }

// While a CUDA graph is captured, as in a benchmark, nothing runs and so nothing can be waited for.
static bool is_capturing() {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(current_stream, &capture);
  return capture != cudaStreamCaptureStatusNone;
}
}  // namespace lab

extern "C" {
unsigned __real___cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t);
cudaError_t __real_cudaMemsetAsync(void*, int, size_t, cudaStream_t);
cudaError_t __real_cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t);
cudaError_t __real_cudaStreamSynchronize(cudaStream_t);
cudaError_t __real_cudaDeviceSynchronize();

unsigned __wrap___cudaPushCallConfiguration(dim3 grid, dim3 block, size_t bytes,
                                            cudaStream_t stream) {
  return __real___cudaPushCallConfiguration(grid, block, bytes, lab::or_current(stream));
}

cudaError_t __wrap_cudaMemsetAsync(void* start, int byte, size_t bytes, cudaStream_t stream) {
  return __real_cudaMemsetAsync(start, byte, bytes, lab::or_current(stream));
}

cudaError_t __wrap_cudaMemset(void* start, int byte, size_t bytes) {
  return __wrap_cudaMemsetAsync(start, byte, bytes, nullptr);
}

cudaError_t __wrap_cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream) {
  return __real_cudaMemcpyAsync(to, from, bytes, kind, lab::or_current(stream));
}

cudaError_t __wrap_cudaStreamSynchronize(cudaStream_t stream) {
  return lab::is_capturing() ? cudaSuccess : __real_cudaStreamSynchronize(lab::or_current(stream));
}

cudaError_t __wrap_cudaDeviceSynchronize() {
  return lab::is_capturing() ? cudaSuccess : __real_cudaDeviceSynchronize();
}

cudaError_t __wrap_cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = __wrap_cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return error ? error : __real_cudaStreamSynchronize(lab::current_stream);
}
}  // extern "C"
#endif
