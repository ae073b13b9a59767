// Q5_K: 256 weights in 176 bytes. It is Q4_K with a fifth bit in each code.
#pragma once
#include "q4_k.cuh"

struct Q5_K : SixBitScales {
  static constexpr int BITS = 5;

  uint8_t fifth_bits[32], nibbles[128];

  __device__ __forceinline__ int code(int i) const {
    return nibble(nibbles, i) | (fifth_bits[i % 32] >> i / 32 & 1) << 4;
  }
};
