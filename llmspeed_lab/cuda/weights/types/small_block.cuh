// What GGUF's blocks of 32 weights have in common.
#pragma once
#include "../group.cuh"

struct SmallBlock {
  static constexpr int WEIGHTS = 32, SCALES = 1;
  using GroupScale = Nothing;

  __device__ __forceinline__ Nothing group_scale(int) const { return {}; }

  // Byte i has weight i in its low half, and weight i + 16 in its high one.
  static __device__ __forceinline__ int nibble(const uint8_t (&bytes)[16], int i) {
    return bytes[i % 16] >> i / 16 * 4 & 15;
  }

  static __device__ __forceinline__ int bit(const uint8_t (&bytes)[4], int i) {
    return bytes[i / 8] >> i % 8 & 1;
  }
};
