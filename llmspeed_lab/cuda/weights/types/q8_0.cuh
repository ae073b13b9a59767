// Q8_0: 32 weights in 34 bytes. A weight is d * q, for a signed byte q.
#pragma once
#include "../fit.cuh"
#include "small_block.cuh"

struct Q8_0 : SmallBlock {
  static constexpr int BITS = 8;
  using BlockScale = uint16_t;

  uint16_t block_scale;  // d, in FP16
  int8_t q[32];

  __device__ __forceinline__ int code(int i) const { return q[i] + 128; }

  static __device__ __forceinline__ Affine affine(BlockScale bits, Nothing, int) {
    return {fp16_at(bits), -128 * fp16_at(bits)};
  }

  static __device__ void fit(const float* weights, BlockScale& d, Nothing&) {
    d = fp16_bits(fabsf(farthest<GROUP>(weights)) / 127);
  }
};
