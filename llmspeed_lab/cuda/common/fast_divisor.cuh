// A GPU has no instruction for dividing integers, and takes over 100 cycles to do without. If the
// host knows the divisor, a multiplication by its reciprocal does the same, as in CUTLASS's
// FastDivmod.
#pragma once
#include "launch.cuh"

struct FastDivisor {
  uint64_t reciprocal;  // times 2^63, rounded up

  static FastDivisor of(unsigned divisor) { return {(1ull << 63) / (divisor ? divisor : 1) + 1}; }
};

// Exact while the two numbers' product is under 2^63.
__device__ __forceinline__ int operator/(uint64_t dividend, FastDivisor divisor) {
  return __umul64hi(2 * dividend, divisor.reciprocal);
}
