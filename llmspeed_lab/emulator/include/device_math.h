// The arithmetic on floats that CUDA adds to <math.h>. Its fast approximations are exact here.
#pragma once
// C++20's <math.h> makes std::lerp global, where kernels written for C++17 have their own.
#include <cmath>
#define lerp fma
#include <math.h>
#undef lerp

#include "number_formats.h"

// Like fminf and fmaxf, these pass over a NaN.
template <class A, class B>
EMU_INLINE constexpr auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}

template <class A, class B>
EMU_INLINE constexpr auto max(A a, B b) -> decltype(a + b) {
  return a < b || a != a ? b : a;
}

// clang-format off
EMU_INLINE unsigned umin(unsigned a, unsigned b) { return min(a, b); }
EMU_INLINE unsigned umax(unsigned a, unsigned b) { return max(a, b); }
EMU_INLINE long long llmin(long long a, long long b) { return min(a, b); }
EMU_INLINE long long llmax(long long a, long long b) { return max(a, b); }
EMU_INLINE unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
EMU_INLINE unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }
// clang-format on

namespace emu {

EMU_API double inverse_erfc(double y);
EMU_API double inverse_erf(double y);
// sin(pi * (x + quarters / 2)), exact wherever that is 0 or 1.
EMU_API double sine_of_half_turns(double x, int quarters);

// Some C libraries declare these names themselves and others lack them, so macros lead here.
namespace math {

#define EMU_FUNCTION(name, of_x)          \
  EMU_INLINE float name##f(float given) { \
    const double x = given;               \
    return of_x;                          \
  }                                       \
  template <class T>                      \
  EMU_INLINE auto name(T given) {         \
    const double x = given;               \
    if constexpr (same<T, float>)         \
      return float(of_x);                 \
    else                                  \
      return of_x;                        \
  }
EMU_FUNCTION(emu_exp10, pow(10, x))
EMU_FUNCTION(emu_sinpi, sine_of_half_turns(x, 0))
EMU_FUNCTION(emu_cospi, sine_of_half_turns(x, 1))
EMU_FUNCTION(emu_rsqrt, 1 / sqrt(x))
EMU_FUNCTION(rcbrt, 1 / cbrt(x))
EMU_FUNCTION(erfinv, inverse_erf(x))
EMU_FUNCTION(erfcinv, inverse_erfc(x))
EMU_FUNCTION(normcdf, erfc(-x* M_SQRT1_2) / 2)
EMU_FUNCTION(normcdfinv, -M_SQRT2* inverse_erfc(2 * x))
#undef EMU_FUNCTION

template <class T>
EMU_INLINE void emu_sincos(double x, T* sine, T* cosine) {
  *sine = sin(x), *cosine = cos(x);
}

template <class T>
EMU_INLINE void emu_sincospi(double x, T* sine, T* cosine) {
  *sine = emu_sinpi(x), *cosine = emu_cospi(x);
}

}  // namespace math
}  // namespace emu
using namespace emu::math;

#define exp10f(...) emu_exp10f(__VA_ARGS__)
#define exp10(...) emu_exp10(__VA_ARGS__)
#define sinpif(...) emu_sinpif(__VA_ARGS__)
#define sinpi(...) emu_sinpi(__VA_ARGS__)
#define cospif(...) emu_cospif(__VA_ARGS__)
#define cospi(...) emu_cospi(__VA_ARGS__)
#define rsqrtf(...) emu_rsqrtf(__VA_ARGS__)
#define rsqrt(...) emu_rsqrt(__VA_ARGS__)
#define sincosf(...) emu_sincos(__VA_ARGS__)
#define sincos(...) emu_sincos(__VA_ARGS__)
#define sincospif(...) emu_sincospi(__VA_ARGS__)
#define sincospi(...) emu_sincospi(__VA_ARGS__)
#define __expf expf
#define __exp10f emu_exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf emu_sincos

// clang-format off
EMU_INLINE float __fdividef(float a, float b) { return a / b; }
EMU_INLINE float fdividef(float a, float b) { return a / b; }
EMU_INLINE float __frsqrt_rn(float x) { return emu_rsqrtf(x); }
EMU_INLINE float __saturatef(float x) { return emu::clamp_to_unit(x); }
EMU_INLINE float rhypotf(float x, float y) { return 1 / hypot(double(x), double(y)); }
EMU_INLINE float norm3df(double x, double y, double z) { return sqrt(x * x + y * y + z * z); }
EMU_INLINE float rnorm3df(double x, double y, double z) { return 1 / sqrt(x * x + y * y + z * z); }

// The build turns contraction off, so no product is fused with a sum.
#define EMU_NEAREST(T, prefix, fused, f) \
  EMU_INLINE T prefix##add_rn(T a, T b) { return a + b; } \
  EMU_INLINE T prefix##sub_rn(T a, T b) { return a - b; } \
  EMU_INLINE T prefix##mul_rn(T a, T b) { return a * b; } \
  EMU_INLINE T prefix##div_rn(T a, T b) { return a / b; } \
  EMU_INLINE T prefix##rcp_rn(T x) { return 1 / x; } \
  EMU_INLINE T prefix##sqrt_rn(T x) { return sqrt##f(x); } \
  EMU_INLINE T fused##_rn(T a, T b, T c) { return fma##f(a, b, c); }
EMU_NEAREST(float, __f, __fmaf, f)
EMU_NEAREST(double, __d, __fma, )
#undef EMU_NEAREST

#define EMU_ROUNDED(T, how, operation, ...) emu::rounded<T>(emu::Rounding::how, emu::Operation::operation, __VA_ARGS__)
#define EMU_DIRECTED(T, prefix, fused, r, how) \
  EMU_INLINE T prefix##add_##r(T a, T b) { return EMU_ROUNDED(T, how, add, a, b); } \
  EMU_INLINE T prefix##sub_##r(T a, T b) { return EMU_ROUNDED(T, how, add, a, -b); } \
  EMU_INLINE T prefix##mul_##r(T a, T b) { return EMU_ROUNDED(T, how, multiply, a, b); } \
  EMU_INLINE T prefix##div_##r(T a, T b) { return EMU_ROUNDED(T, how, divide, a, b); } \
  EMU_INLINE T prefix##rcp_##r(T x) { return EMU_ROUNDED(T, how, divide, 1, x); } \
  EMU_INLINE T prefix##sqrt_##r(T x) { return EMU_ROUNDED(T, how, sqrt, x); } \
  EMU_INLINE T fused##_##r(T a, T b, T c) { return EMU_ROUNDED(T, how, fma, a, b, c); }
EMU_DIRECTED(float, __f, __fmaf, rz, zero)
EMU_DIRECTED(float, __f, __fmaf, rd, down)
EMU_DIRECTED(float, __f, __fmaf, ru, up)
EMU_DIRECTED(double, __d, __fma, rz, zero)
EMU_DIRECTED(double, __d, __fma, rd, down)
EMU_DIRECTED(double, __d, __fma, ru, up)
#undef EMU_DIRECTED
#undef EMU_ROUNDED

EMU_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
EMU_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
EMU_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
EMU_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
EMU_INLINE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
EMU_INLINE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
EMU_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
EMU_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
EMU_INLINE double __hiloint2double(int high, int low) { return __longlong_as_double(uint64_t(high) << 32 | uint32_t(low)); }

// __float2int_rn and its kin, between floats and integers, in each direction of rounding.
#define EMU_CONVERSIONS(name, Int, r, how) \
  EMU_INLINE Int __float2##name##_##r(float x) { return emu::float_to_integer<Int, 32>(emu::round_to_integer(x, how)); } \
  EMU_INLINE Int __double2##name##_##r(double x) { return emu::float_to_integer<Int, 64>(emu::round_to_integer(x, how)); } \
  EMU_INLINE float __##name##2float_##r(Int x) { return __double2float_##r(emu::to_odd_double(x)); } \
  EMU_INLINE double __##name##2double_##r(Int x) { return emu::integer_to_double(x, how); }
#define EMU_DIRECTION(r, how) \
  EMU_INLINE float __double2float_##r(double x) { return __uint_as_float(emu::narrow(x, emu::Format::fp32, how)); } \
  EMU_CONVERSIONS(int, int, r, how) \
  EMU_CONVERSIONS(uint, unsigned, r, how) \
  EMU_CONVERSIONS(ll, long long, r, how) \
  EMU_CONVERSIONS(ull, unsigned long long, r, how)
EMU_DIRECTION(rn, emu::Rounding::nearest)
EMU_DIRECTION(rz, emu::Rounding::zero)
EMU_DIRECTION(rd, emu::Rounding::down)
EMU_DIRECTION(ru, emu::Rounding::up)
#undef EMU_DIRECTION
#undef EMU_CONVERSIONS
// clang-format on
