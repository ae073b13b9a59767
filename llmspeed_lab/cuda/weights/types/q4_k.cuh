// Q4_K: 256 weights in 144 bytes. A weight is d * s * code - dmin * m, where each group of 32 has
// its own s and m of six bits: the scales are quantised too.
#pragma once
#include "../fit.cuh"

// Q5_K starts in the same way.
struct SixBitScales {
  static constexpr int WEIGHTS = 256, SCALES = 1;
  using BlockScale = uint32_t;
  using GroupScale = uint16_t;  // s and m, unpacked into a byte each

  uint32_t block_scale;  // d and dmin, in FP16
  uint8_t packed[12];

  // Eight bytes have the s and m of groups 0 to 3, and in their spare bits the top of the others'.
  __device__ __forceinline__ GroupScale group_scale(int g) const {
    if (g < 4) return (packed[g] & 63) | (packed[g + 4] & 63) << 8;
    const int s = (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4;
    const int m = packed[g + 4] >> 4 | packed[g] >> 6 << 4;
    return s | m << 8;
  }

  static __device__ __forceinline__ Affine affine(BlockScale bits, GroupScale own, int) {
    return {fp16_at(bits, 0) * (own & 255), -fp16_at(bits, 1) * (own >> 8)};
  }

  // Two groups share 32 bytes.
  static __device__ __forceinline__ int nibble(const uint8_t (&bytes)[128], int i) {
    return bytes[i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15;
  }
};

struct Q4_K : SixBitScales {
  static constexpr int BITS = 4;

  uint8_t nibbles[128];

  __device__ __forceinline__ int code(int i) const { return nibble(nibbles, i); }

  static __device__ void fit(const float* weights, BlockScale& bits, GroupScale& own) {
    const Affine best = best_affine<GROUP>(weights, 15);
    const uint16_t d = step_of_block(best.scale, 63), dmin = step_of_block(-best.offset, 63);
    bits = d | uint32_t(dmin) << 16;
    own = in_steps(best.scale, d, 0, 63) | in_steps(-best.offset, dmin, 0, 63) << 8;
  }
};
