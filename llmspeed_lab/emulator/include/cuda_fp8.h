// The two 8-bit float formats. They only store numbers: every conversion is explicit.
#pragma once
#include "cuda_bf16.h"

using __nv_fp8_storage_t = unsigned char;
using __nv_fp8x2_storage_t = unsigned short;
using __nv_fp8x4_storage_t = unsigned;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

namespace emu {

EMU_INLINE constexpr Format format_of(__nv_fp8_interpretation_t kind) {
  return kind == __NV_E4M3 ? Format::e4m3 : Format::e5m2;
}

// The first value goes in the lowest byte.
template <class... Values>
EMU_INLINE uint32_t to_fp8(__nv_saturation_t saturation, __nv_fp8_interpretation_t kind,
                           Values... values) {
  uint32_t bytes = 0, shift = 0;
  const double all[] = {double(values)...};
  for (const double value : all) {
    bytes |= narrow(value, format_of(kind), Rounding::nearest, saturation) << shift;
    shift += 8;
  }
  return bytes;
}

template <__nv_fp8_interpretation_t KIND>
EMU_INLINE float from_fp8(uint32_t bytes, int index) {
  return widen(bytes >> 8 * index, format_of(KIND));
}

// clang-format off
template <__nv_fp8_interpretation_t KIND>
struct Float8 {
  __nv_fp8_storage_t __x;

  Float8() = default;
  template <class T>
  EMU_INLINE explicit Float8(T value) : __x(to_fp8(__NV_SATFINITE, KIND, value)) {}
  template <class T>
  EMU_INLINE explicit operator T() const {
    const float value = from_fp8<KIND>(__x, 0);
    if constexpr (requires { T() % 2; } && !same<T, bool>) return float_to_integer<T, 16>(truncf(value));
    else return T(value);
  }
};

template <__nv_fp8_interpretation_t KIND>
struct Float8x2 {
  __nv_fp8x2_storage_t __x;

  Float8x2() = default;
  template <class Pair>
    requires requires(Pair a) { a.y; }
  EMU_INLINE explicit Float8x2(Pair a) : __x(to_fp8(__NV_SATFINITE, KIND, a.x, a.y)) {}
  EMU_INLINE explicit operator float2() const { return {from_fp8<KIND>(__x, 0), from_fp8<KIND>(__x, 1)}; }
  EMU_INLINE explicit operator __half2() const { return __float22half2_rn(operator float2()); }
};

template <__nv_fp8_interpretation_t KIND>
struct Float8x4 {
  __nv_fp8x4_storage_t __x;

  Float8x4() = default;
  template <class Four>
    requires requires(Four a) { a.w; }
  EMU_INLINE explicit Float8x4(Four a) : __x(to_fp8(__NV_SATFINITE, KIND, a.x, a.y, a.z, a.w)) {}
  template <Format F>
  EMU_INLINE explicit Float8x4(Pair16<F> a, Pair16<F> b) : __x(to_fp8(__NV_SATFINITE, KIND, a.x, a.y, b.x, b.y)) {}
  EMU_INLINE explicit operator float4() const {
    return {from_fp8<KIND>(__x, 0), from_fp8<KIND>(__x, 1), from_fp8<KIND>(__x, 2), from_fp8<KIND>(__x, 3)};
  }
};
// clang-format on

}  // namespace emu

using __nv_fp8_e4m3 = emu::Float8<__NV_E4M3>;
using __nv_fp8_e5m2 = emu::Float8<__NV_E5M2>;
using __nv_fp8x2_e4m3 = emu::Float8x2<__NV_E4M3>;
using __nv_fp8x2_e5m2 = emu::Float8x2<__NV_E5M2>;
using __nv_fp8x4_e4m3 = emu::Float8x4<__NV_E4M3>;
using __nv_fp8x4_e5m2 = emu::Float8x4<__NV_E5M2>;

#define EMU_TO_FP8(name, Bytes, Given, ...)                                                      \
  EMU_INLINE Bytes name(Given a, __nv_saturation_t saturation, __nv_fp8_interpretation_t kind) { \
    return emu::to_fp8(saturation, kind, __VA_ARGS__);                                           \
  }
EMU_TO_FP8(__nv_cvt_float_to_fp8, __nv_fp8_storage_t, float, a)
EMU_TO_FP8(__nv_cvt_double_to_fp8, __nv_fp8_storage_t, double, a)
EMU_TO_FP8(__nv_cvt_halfraw_to_fp8, __nv_fp8_storage_t, __half, a)
EMU_TO_FP8(__nv_cvt_bfloat16raw_to_fp8, __nv_fp8_storage_t, __nv_bfloat16, a)
EMU_TO_FP8(__nv_cvt_float2_to_fp8x2, __nv_fp8x2_storage_t, float2, a.x, a.y)
EMU_TO_FP8(__nv_cvt_double2_to_fp8x2, __nv_fp8x2_storage_t, double2, a.x, a.y)
EMU_TO_FP8(__nv_cvt_halfraw2_to_fp8x2, __nv_fp8x2_storage_t, __half2, a.x, a.y)
EMU_TO_FP8(__nv_cvt_bfloat16raw2_to_fp8x2, __nv_fp8x2_storage_t, __nv_bfloat162, a.x, a.y)
#undef EMU_TO_FP8

EMU_INLINE __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t byte,
                                              __nv_fp8_interpretation_t kind) {
  return {emu::float_to_fp16(emu::widen(byte, emu::format_of(kind)))};
}

EMU_INLINE __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t bytes,
                                                  __nv_fp8_interpretation_t kind) {
  return {__nv_cvt_fp8_to_halfraw(bytes, kind).x, __nv_cvt_fp8_to_halfraw(bytes >> 8, kind).x};
}
