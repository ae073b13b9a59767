// Q5_0: 32 weights in 22 bytes. A weight is d * (code - 16).
#pragma once
#include "small_block.cuh"

struct Q5_0 : SmallBlock {
  static constexpr int BITS = 5;
  using BlockScale = uint16_t;

  uint16_t block_scale;  // d, in FP16
  uint8_t fifth_bits[4], nibbles[16];

  __device__ __forceinline__ int code(int i) const {
    return nibble(nibbles, i) | bit(fifth_bits, i) << 4;
  }

  static __device__ __forceinline__ Affine affine(BlockScale bits, Nothing, int) {
    return {fp16_at(bits), -16 * fp16_at(bits)};
  }
};
