// FP8 in the format e4m3: a sign, four bits of exponent and three of mantissa, with no infinity.
// From sm_89 one instruction converts a pair. Before that, arithmetic does.
#pragma once
#include <math.h>

#include "element.cuh"

constexpr float E4M3_MAX = 448;

// Rounds to nearest, ties to even, and saturates. `low` goes in the low byte. NaN gives any byte.
__device__ __forceinline__ uint16_t to_e4m3_pair(float low, float high) {
#if ARCH >= 89
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto narrow = [](float x) -> uint32_t {
    const float magnitude = fminf(fabsf(x), E4M3_MAX);
    const uint32_t bits = same_bits_as<uint32_t>(magnitude);
    const uint32_t normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);
    // The last place of 2^14 in FP32 is worth 2^-9, e4m3's smallest step: the addition rounds.
    const uint32_t subnormal = same_bits_as<uint32_t>(magnitude + 0x1p14f) & 0xf;
    return (same_bits_as<uint32_t>(x) >> 24 & 0x80) | (magnitude < 0x1p-6f ? subnormal : normal);
  };
  return narrow(low) | narrow(high) << 8;
#endif
}

// Two FP16 values in one register. FP16 holds every e4m3 number exactly.
__device__ __forceinline__ uint32_t e4m3_pair_to_fp16(uint16_t pair) {
#if ARCH >= 89
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  return halves;
#else
  // Moved to FP16's position, exponent and mantissa are right but for the bias.
  const uint32_t high_bytes = (pair & 0xffu) << 8 | (pair & 0xff00u) << 16;
  const uint32_t moved = (high_bytes & 0x80008000) | (high_bytes >> 1 & 0x3f803f80);
  return same_bits_as<uint32_t>(__hmul2(same_bits_as<__half2>(moved), __float2half2_rn(256)));
#endif
}
