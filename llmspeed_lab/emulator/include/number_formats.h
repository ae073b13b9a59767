// The GPU's formats of numbers, and its ways of rounding into them.
#pragma once
#include "emulator.h"

namespace emu {

enum class Format : uint8_t { fp32, tf32, fp16, bf16, e4m3, e5m2, s32, s8, u8, s4, u4 };
enum class Rounding { nearest, zero, down, up, nearest_away };

// A float format's bits. Past its range is infinity, or NaN if it has none, unless it `saturates`.
EMU_API uint32_t narrow(double value, Format format, Rounding rounding = Rounding::nearest,
                        bool saturates = false);
// The number in the lowest bits. A double, so that arithmetic on it is as good as exact.
EMU_API double widen(uint32_t bits, Format format);

// The same, quickly, for the commonest cases.
EMU_API uint16_t float_to_fp16(float value);
EMU_API uint16_t float_to_bf16(float value);
EMU_API float fp16_to_float(uint16_t bits);
EMU_API float bf16_to_float(uint16_t bits);
extern EMU_API float fp16_values[1 << 16];  // by their bits

// An optimised kernel's inner loop is spared the call. A traced one must not be seen to load.
template <Format FORMAT>
EMU_INLINE float widen_16_bits(uint16_t bits) {
#ifdef EMU_TRACED
  return FORMAT == Format::fp16 ? fp16_to_float(bits) : bf16_to_float(bits);
#else
  return FORMAT == Format::fp16 ? fp16_values[bits] : __builtin_bit_cast(float, bits * 0x10000u);
#endif
}

EMU_API double round_to_integer(double value, Rounding rounding);

enum class Operation { add, multiply, fma, divide, sqrt };
template <class T>
EMU_API T rounded(Rounding rounding, Operation operation, T a, T b = 0, T c = 0);

template <class Int>
constexpr Int highest = Int(-1) > 0 ? Int(-1) : Int(~0ull >> (65 - 8 * sizeof(Int)));

template <class Int, class T>
EMU_INLINE Int saturate(T value) {
  constexpr Int LOWEST = ~highest<Int>;
  if (value < 0) return value <= int64_t(LOWEST) ? LOWEST : Int(value);
  return value >= uint64_t(highest<Int>) ? highest<Int> : Int(value);
}

// NaN becomes zero, or just the highest bit where either type has 64.
template <class Int, int FLOAT_BITS>
EMU_INLINE Int float_to_integer(double whole) {
  if (whole == whole) return saturate<Int>(whole);
  return FLOAT_BITS == 64 || sizeof(Int) == 8 ? Int(1ull << (8 * sizeof(Int) - 1)) : 0;
}

// What a double cannot hold is gathered in its last bit, so that narrow() still rounds rightly.
template <class Int>
EMU_INLINE double to_odd_double(Int value) {
  const __int128_t whole = value, lost = whole & 0x7ff;
  const bool fits = whole > -0x1p53 && whole < 0x1p53;
  return fits || !lost ? double(whole) : double((whole - lost) | 0x800);
}

template <class Int>
EMU_INLINE double integer_to_double(Int value, Rounding rounding) {
  const __int128_t whole = value;
  const double high = double(int64_t(whole >> 32)) * 0x1p32, low = uint32_t(whole);
  return whole ? rounded(rounding, Operation::add, high, low) : 0;
}

// These pass over a NaN, and put -0 below +0.
template <class T>
EMU_INLINE T least(T a, T b) {
  return b < a || a != a || (a == b && __builtin_signbit(b)) ? b : a;
}

template <class T>
EMU_INLINE T greatest(T a, T b) {
  return b > a || a != a || (a == b && __builtin_signbit(a)) ? b : a;
}

template <class T>
EMU_INLINE T clamp_to_unit(T x) {
  return x > 1 ? 1 : x > 0 ? x : 0;
}

template <class T>
EMU_INLINE T relu(T x) {
  return x <= 0 ? 0 : x;
}

template <class T>
EMU_INLINE T flush(T x, double least_normal) {
  return x > -least_normal && x < least_normal ? x * 0 : x;
}

}  // namespace emu
