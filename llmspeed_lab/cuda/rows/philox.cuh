// Philox4x32-10 (Salmon et al., 2011), the generator of cuRAND and PyTorch. It has no state: random
// bits are a function of a seed and a counter, so any thread can make any of them, and again.
#pragma once
#include "../common/element.cuh"

using FourWords = Vector<uint32_t, 4>;

__device__ __forceinline__ FourWords philox(uint64_t seed, FourWords counter) {
  uint32_t low_key = seed, high_key = seed >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t(0xD2511F53) * counter.at[0];
    const uint64_t second = uint64_t(0xCD9E8D57) * counter.at[2];
    counter = {uint32_t(second >> 32) ^ counter.at[1] ^ low_key, uint32_t(second),
               uint32_t(first >> 32) ^ counter.at[3] ^ high_key, uint32_t(first)};
    low_key += 0x9E3779B9, high_key += 0xBB67AE85;
  }
  return counter;
}
