// Q4_0: 32 weights in 18 bytes. A weight is d * (code - 8).
#pragma once
#include "../fit.cuh"
#include "small_block.cuh"

struct Q4_0 : SmallBlock {
  static constexpr int BITS = 4;
  using BlockScale = uint16_t;

  uint16_t block_scale;  // d, in FP16
  uint8_t nibbles[16];

  __device__ __forceinline__ int code(int i) const { return nibble(nibbles, i); }

  static __device__ __forceinline__ Affine affine(BlockScale bits, Nothing, int) {
    return {fp16_at(bits), -8 * fp16_at(bits)};
  }

  // The farthest weight gets the code 0, which has no counterpart on the other side.
  static __device__ void fit(const float* weights, BlockScale& d, Nothing&) {
    d = fp16_bits(farthest<GROUP>(weights) / -8);
  }
};
