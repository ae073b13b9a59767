// The pieces of a softmax whose rows are spread over several lanes, and may be wholly masked.
#pragma once
#include <math.h>

#include "../common/launch.cuh"

// From attention/flash_mma on, scores are in units of log 2, for the hardware's exponential is 2^x.
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.69314718f;

// Each group of LANES neighbouring lanes agrees on its maximum. At every step a lane swaps values
// with the one whose number differs in one bit, so 32 lanes need five steps.
template <int LANES>
__device__ __forceinline__ float max_over_lanes(float value) {
#pragma unroll
  for (int bit = LANES / 2; bit > 0; bit /= 2) {
    value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, bit));
  }
  return value;
}

template <int LANES>
__device__ __forceinline__ float sum_over_lanes(float value) {
#pragma unroll
  for (int bit = LANES / 2; bit > 0; bit /= 2) value += __shfl_xor_sync(ALL_LANES, value, bit);
  return value;
}

// What to subtract from a row's scores before exp. A masked score is -inf, and where all are,
// -inf - -inf would be NaN. Subtracting 0 there gives weights of 0.
__device__ __forceinline__ float shift_for(float row_max) {
  return row_max == -INFINITY ? 0 : row_max;
}

// What to multiply a row by so that its weights add up to 1. A row with no key stays zero.
__device__ __forceinline__ float normalizer_for(float row_sum) {
  return row_sum == 0 ? 0 : 1 / row_sum;
}
