// Q6_K: 256 weights in 210 bytes. A weight is d * s * (code - 32), with a signed byte s for
// each 16.
#pragma once
#include "../fit.cuh"

struct Q6_K {
  static constexpr int WEIGHTS = 256, BITS = 6, SCALES = 2;
  using BlockScale = uint16_t;
  using GroupScale = uint16_t;  // the s of its two halves

  uint8_t nibbles[128], top_bits[64];
  GroupScale scales[8];
  uint16_t block_scale;  // d, in FP16

  __device__ __forceinline__ int code(int i) const {
    const int low = nibbles[i / 128 * 64 + i % 64] >> i / 64 % 2 * 4 & 15;
    return low | (top_bits[i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3) << 4;
  }

  __device__ __forceinline__ GroupScale group_scale(int g) const { return scales[g]; }

  static __device__ __forceinline__ Affine affine(BlockScale bits, GroupScale own, int half) {
    const float scale = fp16_at(bits) * int8_t(own >> 8 * half);
    return {scale, -32 * scale};
  }

  static __device__ void fit(const float* weights, BlockScale& d, GroupScale& own) {
    const float first = best_scale<16>(weights, 32), second = best_scale<16>(weights + 16, 32);
    d = step_of_block(fmaxf(fabsf(first), fabsf(second)), 127);
    own = uint8_t(in_steps(first, d, -127, 127)) | uint8_t(in_steps(second, d, -127, 127)) << 8;
  }
};
