// What half and bfloat16 share: a number, a pair of them, and arithmetic that rounds at each step.
//
// The functions are friends, which cost little to compile until they are used. As under nvcc, an
// operator between one of these and a float is ambiguous.
#pragma once
#include "device_math.h"
#include "vector_types.h"

namespace emu {

template <Format>
struct Raw16 {
  unsigned short x;
};

template <Format>
struct alignas(4) RawPair16 {
  unsigned short x, y;
};

// clang-format off
// Each list calls X(the function for a number, that for a pair, ...).
#define EMU_OPERATORS(X) \
  X(__hadd, __hadd2, +) X(__hsub, __hsub2, -) X(__hmul, __hmul2, *) X(__hdiv, __h2div, /)
#define EMU_UNARY_FUNCTIONS(X) \
  X(__hneg, __hneg2, -x) X(__habs, __habs2, fabsf(x)) X(hrcp, h2rcp, 1 / x) \
  X(hsqrt, h2sqrt, sqrtf(x)) X(hrsqrt, h2rsqrt, 1 / sqrtf(x)) \
  X(hexp, h2exp, expf(x)) X(hexp2, h2exp2, exp2f(x)) X(hexp10, h2exp10, powf(10, x)) \
  X(hlog, h2log, logf(x)) X(hlog2, h2log2, log2f(x)) X(hlog10, h2log10, log10f(x)) \
  X(hsin, h2sin, sinf(x)) X(hcos, h2cos, cosf(x)) \
  X(htanh, h2tanh, tanhf(x)) X(htanh_approx, h2tanh_approx, tanhf(x)) \
  X(hfloor, h2floor, floorf(x)) X(hceil, h2ceil, ceilf(x)) \
  X(hrint, h2rint, rintf(x)) X(htrunc, h2trunc, truncf(x))
#define EMU_BINARY_FUNCTIONS(X) \
  X(__hadd_rn, __hadd2_rn, x + y) X(__hadd_sat, __hadd2_sat, clamp_to_unit(x + y)) \
  X(__hsub_rn, __hsub2_rn, x - y) X(__hsub_sat, __hsub2_sat, clamp_to_unit(x - y)) \
  X(__hmul_rn, __hmul2_rn, x * y) X(__hmul_sat, __hmul2_sat, clamp_to_unit(x * y)) \
  X(__hmin, __hmin2, least(x, y)) X(__hmin_nan, __hmin2_nan, x != x || y != y ? NAN : least(x, y)) \
  X(__hmax, __hmax2, greatest(x, y)) X(__hmax_nan, __hmax2_nan, x != x || y != y ? NAN : greatest(x, y))
#define EMU_FUSED_FUNCTIONS(X) \
  X(__hfma, __hfma2, ) X(__hfma_sat, __hfma2_sat, clamp_to_unit) X(__hfma_relu, __hfma2_relu, relu)
// Those that end in u also hold for a NaN.
#define EMU_COMPARISONS(X) \
  X(eq, x == y) X(ne, x < y || x > y) X(lt, x < y) X(le, x <= y) X(gt, x > y) X(ge, x >= y) \
  X(equ, !(x < y || x > y)) X(neu, x != y) X(ltu, !(x >= y)) X(leu, !(x > y)) X(gtu, !(x <= y)) X(geu, !(x < y))

#define EMU_FRIEND friend EMU_INLINE
#define EMU_OPERATOR(name, pair_name, op) \
  EMU_FRIEND T operator op(T a, T b) { return float(a) op float(b); } \
  EMU_FRIEND T& operator op##=(T& a, T b) { return a = a op b; } \
  friend float& operator op##=(float&, T) = delete; \
  EMU_FRIEND T name(T a, T b) { return a op b; }
#define EMU_UNARY(name, pair_name, formula) EMU_FRIEND T name(T a) { const float x = a; return formula; }
#define EMU_BINARY(name, pair_name, formula) EMU_FRIEND T name(T a, T b) { const float x = a, y = b; return formula; }
#define EMU_FUSED(name, pair_name, clamp) EMU_FRIEND T name(T a, T b, T c) { return nearest(clamp(fma(double(a), double(b), double(c)))); }
#define EMU_COMPARISON(name, formula) EMU_FRIEND bool __h##name(T a, T b) { const float x = a, y = b; return formula; }
#define EMU_RELATION(op) EMU_FRIEND bool operator op(T a, T b) { return float(a) op float(b); }

template <Format FORMAT>
class Float16 {
  using T = Float16;

 public:
  uint16_t bits;

  Float16() = default;
  EMU_INLINE Float16(float value) : bits(FORMAT == Format::fp16 ? float_to_fp16(value) : float_to_bf16(value)) {}
  EMU_INLINE constexpr Float16(Raw16<FORMAT> raw) : bits(raw.x) {}
  EMU_INLINE operator float() const { return widen_16_bits<FORMAT>(bits); }
  EMU_INLINE operator Raw16<FORMAT>() const { return {bits}; }

  static EMU_INLINE constexpr T from_bits(uint16_t bits) { return Raw16<FORMAT>{bits}; }
  static EMU_INLINE T nearest(double value) { return from_bits(narrow(value, FORMAT)); }

  EMU_OPERATORS(EMU_OPERATOR)
  EMU_UNARY_FUNCTIONS(EMU_UNARY)
  EMU_BINARY_FUNCTIONS(EMU_BINARY)
  EMU_FUSED_FUNCTIONS(EMU_FUSED)
  EMU_COMPARISONS(EMU_COMPARISON)
  EMU_RELATION(==) EMU_RELATION(!=) EMU_RELATION(<) EMU_RELATION(<=) EMU_RELATION(>) EMU_RELATION(>=)
  EMU_FRIEND T operator+(T a) { return a; }
  EMU_FRIEND T operator-(T a) { return __hneg(a); }
  EMU_FRIEND T& operator++(T& a) { return a += T(1); }
  EMU_FRIEND T& operator--(T& a) { return a -= T(1); }
  EMU_FRIEND T operator++(T& a, int) { const T old = a; ++a; return old; }
  EMU_FRIEND T operator--(T& a, int) { const T old = a; --a; return old; }
  EMU_FRIEND bool __hisnan(T a) { return a != a; }
  EMU_FRIEND int __hisinf(T a) { return (float(a) == INFINITY) - (float(a) == -INFINITY); }
};
#undef EMU_OPERATOR
#undef EMU_UNARY
#undef EMU_BINARY
#undef EMU_FUSED
#undef EMU_COMPARISON
#undef EMU_RELATION

#define EMU_OPERATOR(name, pair_name, op) \
  EMU_FRIEND T operator op(T a, T b) { return {a.x op b.x, a.y op b.y}; } \
  EMU_FRIEND T& operator op##=(T& a, T b) { return a = a op b; } \
  EMU_FRIEND T pair_name(T a, T b) { return a op b; }
#define EMU_UNARY(name, pair_name, formula) EMU_FRIEND T pair_name(T a) { return {name(a.x), name(a.y)}; }
#define EMU_BINARY(name, pair_name, formula) EMU_FRIEND T pair_name(T a, T b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define EMU_FUSED(name, pair_name, clamp) EMU_FRIEND T pair_name(T a, T b, T c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }
// The outcomes as ones and zeros, as a mask, and whether both hold.
#define EMU_COMPARISON(name, formula) \
  EMU_FRIEND T __h##name##2(T a, T b) { return {float(__h##name(a.x, b.x)), float(__h##name(a.y, b.y))}; } \
  EMU_FRIEND unsigned __h##name##2_mask(T a, T b) { return 0xffffu * __h##name(a.x, b.x) | 0xffff0000u * __h##name(a.y, b.y); } \
  EMU_FRIEND bool __hb##name##2(T a, T b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); }
#define EMU_RELATION(op) EMU_FRIEND bool operator op(T a, T b) { return a.x op b.x && a.y op b.y; }

template <Format FORMAT>
class alignas(4) Pair16 {
  using T = Pair16;
  using Number = Float16<FORMAT>;

 public:
  Number x, y;

  Pair16() = default;
  EMU_INLINE constexpr Pair16(Number x, Number y) : x(x), y(y) {}
  EMU_INLINE Pair16(RawPair16<FORMAT> raw) : x(Number::from_bits(raw.x)), y(Number::from_bits(raw.y)) {}
  EMU_INLINE operator RawPair16<FORMAT>() const { return {x.bits, y.bits}; }

  EMU_OPERATORS(EMU_OPERATOR)
  EMU_UNARY_FUNCTIONS(EMU_UNARY)
  EMU_BINARY_FUNCTIONS(EMU_BINARY)
  EMU_FUSED_FUNCTIONS(EMU_FUSED)
  EMU_COMPARISONS(EMU_COMPARISON)
  EMU_RELATION(==) EMU_RELATION(!=) EMU_RELATION(<) EMU_RELATION(<=) EMU_RELATION(>) EMU_RELATION(>=)
  EMU_FRIEND T operator+(T a) { return a; }
  EMU_FRIEND T operator-(T a) { return __hneg2(a); }
  EMU_FRIEND T __hisnan2(T a) { return __hneu2(a, a); }
  EMU_FRIEND T __lowhigh2highlow(T a) { return {a.y, a.x}; }
  EMU_FRIEND float __low2float(T a) { return a.x; }
  EMU_FRIEND float __high2float(T a) { return a.y; }
};
#undef EMU_OPERATOR
#undef EMU_UNARY
#undef EMU_BINARY
#undef EMU_FUSED
#undef EMU_COMPARISON
#undef EMU_RELATION
#undef EMU_FRIEND
#undef EMU_OPERATORS
#undef EMU_BINARY_FUNCTIONS
#undef EMU_FUSED_FUNCTIONS
#undef EMU_COMPARISONS

}  // namespace emu

// A friend is found only through its arguments, but hexp and its kin are also called on floats.
#define EMU_DECLARE_FOR_HALF(name, ...) namespace emu { inline ::__half name(::__half); } using emu::name;

// The conversions have the type's `name` in theirs: __float2half, __bfloat162int_rz and so on.
#define EMU_INTEGER_CONVERSIONS(name, T, F, short_name, Int, r, how) \
  EMU_INLINE T __##short_name##2##name##_##r(Int x) { return T::from_bits(emu::narrow(emu::to_odd_double(x), F, how)); } \
  EMU_INLINE Int __##name##2##short_name##_##r(T x) { return emu::float_to_integer<Int, 16>(emu::round_to_integer(x, how)); }
#define EMU_DIRECTED_CONVERSIONS(name, T, F, r, how) \
  EMU_INLINE T __float2##name##_##r(float x) { return T::from_bits(emu::narrow(x, F, how)); } \
  EMU_INTEGER_CONVERSIONS(name, T, F, short, short, r, how) \
  EMU_INTEGER_CONVERSIONS(name, T, F, ushort, unsigned short, r, how) \
  EMU_INTEGER_CONVERSIONS(name, T, F, int, int, r, how) \
  EMU_INTEGER_CONVERSIONS(name, T, F, uint, unsigned, r, how) \
  EMU_INTEGER_CONVERSIONS(name, T, F, ll, long long, r, how) \
  EMU_INTEGER_CONVERSIONS(name, T, F, ull, unsigned long long, r, how)
#define EMU_CONVERSIONS(name, T, Pair, F) \
  EMU_DIRECTED_CONVERSIONS(name, T, F, rn, emu::Rounding::nearest) \
  EMU_DIRECTED_CONVERSIONS(name, T, F, rz, emu::Rounding::zero) \
  EMU_DIRECTED_CONVERSIONS(name, T, F, rd, emu::Rounding::down) \
  EMU_DIRECTED_CONVERSIONS(name, T, F, ru, emu::Rounding::up) \
  EMU_INLINE T __float2##name(float x) { return x; } \
  EMU_INLINE T __double2##name(double x) { return T::nearest(x); } \
  EMU_INLINE float __##name##2float(T x) { return x; } \
  EMU_INLINE short __##name##_as_short(T x) { return x.bits; } \
  EMU_INLINE unsigned short __##name##_as_ushort(T x) { return x.bits; } \
  EMU_INLINE T __short_as_##name(short bits) { return T::from_bits(bits); } \
  EMU_INLINE T __ushort_as_##name(unsigned short bits) { return T::from_bits(bits); } \
  EMU_INLINE Pair make_##name##2(T x, T y) { return {x, y}; } \
  EMU_INLINE Pair __halves2##name##2(T x, T y) { return {x, y}; } \
  EMU_INLINE Pair __##name##2##name##2(T x) { return {x, x}; } \
  EMU_INLINE Pair __floats2##name##2_rn(float x, float y) { return {x, y}; } \
  EMU_INLINE Pair __float2##name##2_rn(float x) { return {x, x}; } \
  EMU_INLINE Pair __float22##name##2_rn(float2 a) { return {a.x, a.y}; } \
  EMU_INLINE float2 __##name##22float2(Pair a) { return {a.x, a.y}; } \
  EMU_INLINE T __low2##name(Pair a) { return a.x; } \
  EMU_INLINE T __high2##name(Pair a) { return a.y; } \
  EMU_INLINE Pair __low2##name##2(Pair a) { return {a.x, a.x}; } \
  EMU_INLINE Pair __high2##name##2(Pair a) { return {a.y, a.y}; } \
  EMU_INLINE Pair __lows2##name##2(Pair a, Pair b) { return {a.x, b.x}; } \
  EMU_INLINE Pair __highs2##name##2(Pair a, Pair b) { return {a.y, b.y}; }
// clang-format on
