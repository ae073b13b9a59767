// The floating-point formats, bit for bit as the GPU converts them, and its ways of rounding.
#include <device_math.h>
#include <fenv.h>

#include <algorithm>
#include <bit>

#include "machine.h"

namespace emu {
namespace {

constexpr uint16_t GPU_NAN = 0x7fff;

struct FloatLayout {
  int exponent_bits, fraction_bits;
  int padding = 0;  // unused bits below the fraction
  bool has_infinity = true;

  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  uint32_t sign_bit() const { return 1u << (exponent_bits + fraction_bits); }
  uint32_t nan() const { return sign_bit() - 1; }
  uint32_t largest() const { return nan() - (has_infinity ? 1 << fraction_bits : 1); }
};

// In the order of Format.
constexpr FloatLayout LAYOUTS[] = {{8, 23}, {8, 10, 13}, {5, 10}, {8, 7}, {4, 3, 0, false}, {5, 2}};

double two_to_the(int exponent) { return std::bit_cast<double>(uint64_t(1023 + exponent) << 52); }

// The x at which a falling function is y, by halving an interval until it is as short as can be.
template <class Function>
double solve(Function falling, double y, double low, double high) {
  for (double middle; (middle = (low + high) / 2) > low && middle < high;) {
    const double value = falling(middle);
    if (value == y) return middle;
    (value > y ? low : high) = middle;
  }
  return low;
}

}  // namespace

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::zero:
      return trunc(value);
    case Rounding::down:
      return floor(value);
    case Rounding::up:
      return ceil(value);
    case Rounding::nearest_away:
      return round(value);
    default:
      return rint(value);
  }
}

uint32_t narrow(double value, Format format, Rounding rounding, bool saturates) {
  if (rounding == Rounding::nearest && !saturates && float(value) == value) {
    if (format == Format::fp16) return float_to_fp16(value);
    if (format == Format::bf16) return float_to_bf16(value);
  }
  const FloatLayout& layout = LAYOUTS[int(format)];
  if (value != value) return layout.nan() << layout.padding;
  const bool negative = signbit(value);
  const int own_exponent = int(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023;
  const int exponent = std::max(own_exponent, layout.least_exponent());
  const double steps =
      round_to_integer(value * two_to_the(layout.fraction_bits - exponent), rounding);
  // The leading one of a normal number adds itself to the exponent's field, as a carry does.
  double bits = fabs(steps) + (int64_t(exponent - layout.least_exponent()) << layout.fraction_bits);
  if (bits > layout.largest()) {
    const Rounding inward = negative ? Rounding::up : Rounding::down;
    const bool stays = !isinf(value) && (rounding == Rounding::zero || rounding == inward);
    bits = layout.largest() + !(saturates || stays);
  }
  return (uint32_t(bits) | negative * layout.sign_bit()) << layout.padding;
}

double widen(uint32_t bits, Format format) {
  const FloatLayout& layout = LAYOUTS[int(format)];
  bits >>= layout.padding;
  const uint32_t magnitude = bits & layout.nan();
  const int above_least = std::max(int(magnitude >> layout.fraction_bits) - 1, 0);
  double value = (magnitude - (above_least << layout.fraction_bits)) *
                 two_to_the(layout.least_exponent() + above_least - layout.fraction_bits);
  if (magnitude > layout.largest()) {
    value = layout.has_infinity && magnitude == layout.largest() + 1 ? INFINITY : NAN;
  }
  return bits & layout.sign_bit() ? -value : value;
}

// The volatile variables keep the operation between the two changes of the processor's mode.
template <class T>
T rounded(Rounding rounding, Operation operation, T a, T b, T c) {
  constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  volatile T x = a, y = b, z = c;
  fesetround(MODES[int(rounding)]);
  volatile T result = operation == Operation::add        ? x + y
                      : operation == Operation::multiply ? x * y
                      : operation == Operation::divide   ? x / y
                      : operation == Operation::fma      ? std::fma(T(x), T(y), T(z))
                                                         : std::sqrt(T(x));
  fesetround(FE_TONEAREST);
  return result;
}
template EMU_API float rounded(Rounding, Operation, float, float, float);
template EMU_API double rounded(Rounding, Operation, double, double, double);

double inverse_erfc(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  return y > 0.5 ? inverse_erf(1 - y) : solve([](double x) { return erfc(x); }, y, 0, 28);
}

double inverse_erf(double y) {
  if (y < 0) return -inverse_erf(-y);
  if (y == 0) return y;
  return y < 0.5 ? solve([](double x) { return -erf(x); }, -y, 0, 1) : inverse_erfc(1 - y);
}

double sine_of_half_turns(double x, int quarters) {
  int turns;
  const double angle = M_PI * remquo(x, 0.5, &turns);
  turns += quarters;
  const double sine = turns & 1 ? cos(angle) : sin(angle);
  return turns & 2 ? 0 - sine : sine;
}

float fp16_to_float(uint16_t bits) {
  // Moved to FP32's position, exponent and mantissa are right but for the bias, subnormals
  // included.
  const uint32_t magnitude = (bits & 0x7fffu) << 13;
  const uint32_t rebiased = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112f);
  const uint32_t infinite_or_nan = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
  return std::bit_cast<float>((bits & 0x8000u) << 16 | rebiased | infinite_or_nan);
}

float fp16_values[1 << 16];

__attribute__((constructor)) static void fill_fp16_values() {
  for (int bits = 0; bits < 1 << 16; ++bits) fp16_values[bits] = fp16_to_float(bits);
}

uint16_t float_to_fp16(float value) {
  if (value != value) return GPU_NAN;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  const uint16_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::bit_cast<float>(bits);
  if (magnitude >= 65520.0f) return sign | 0x7c00;
  // The last place of 0.5 in FP32 is worth 2^-24, FP16's smallest step: the addition rounds.
  if (magnitude < 0x1p-14f) return sign | (std::bit_cast<uint32_t>(magnitude + 0.5f) & 0x7ff);
  const uint32_t rounded = bits + 0xfff + (bits >> 13 & 1);
  return sign | ((rounded >> 13) - ((127 - 15) << 10));
}

float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t(bits) << 16); }

uint16_t float_to_bf16(float value) {
  if (value != value) return GPU_NAN;
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace emu
