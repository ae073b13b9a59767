// Q5_1: 32 weights in 24 bytes. A weight is d * code + m.
#pragma once
#include "small_block.cuh"

struct Q5_1 : SmallBlock {
  static constexpr int BITS = 5;
  using BlockScale = uint32_t;

  uint32_t block_scale;  // d and m, in FP16
  uint8_t fifth_bits[4], nibbles[16];

  __device__ __forceinline__ int code(int i) const {
    return nibble(nibbles, i) | bit(fifth_bits, i) << 4;
  }

  static __device__ __forceinline__ Affine affine(BlockScale bits, Nothing, int) {
    return {fp16_at(bits, 0), fp16_at(bits, 1)};
  }
};
