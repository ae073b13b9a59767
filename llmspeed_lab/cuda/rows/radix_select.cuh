// The k-th largest value of a row, without sorting it: one byte of the answer in each pass.
#pragma once
#include "reduce.cuh"

constexpr int RADIX = 256;

// An unsigned number that is in the same order as the float.
__device__ __forceinline__ uint32_t ordered_bits(float x) {
  const uint32_t bits = same_bits_as<uint32_t>(x);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ __forceinline__ float from_ordered_bits(uint32_t ordered) {
  return same_bits_as<float>(ordered >> 31 ? ordered ^ 1u << 31 : ~ordered);
}

struct Digit {
  int value, larger;  // `larger` counts the values that have a larger digit
};

// The digit of the k-th largest value, by the whole row's histogram. Each warp works it out alone.
__device__ __forceinline__ Digit kth_digit(const int (&counts)[RADIX], int k) {
  constexpr int LANE_DIGITS = RADIX / WARP_SIZE;
  const int lane = threadIdx.x % WARP_SIZE;
  const Vector<int, LANE_DIGITS> own = vector_at<LANE_DIGITS>(&counts[lane * LANE_DIGITS]);
  int from_here_up = 0;
#pragma unroll
  for (int count : own.at) from_here_up += count;
#pragma unroll
  for (int step = 1; step < WARP_SIZE; step *= 2) {
    const int theirs = __shfl_down_sync(ALL_LANES, from_here_up, step);
    if (lane + step < WARP_SIZE) from_here_up += theirs;
  }

  Digit found = {};
  const int last_lane = __popc(__ballot_sync(ALL_LANES, from_here_up >= k)) - 1;
#pragma unroll
  for (int i = 0; i < LANE_DIGITS; ++i) {
    if (from_here_up >= k) found = {lane * LANE_DIGITS + i, from_here_up - own.at[i]};
    from_here_up -= own.at[i];
  }
  return {__shfl_sync(ALL_LANES, found.value, last_lane),
          __shfl_sync(ALL_LANES, found.larger, last_lane)};
}

// Replaces `total` by the sum of the cluster's histograms.
__device__ __forceinline__ void add_histograms(int (&total)[RADIX], int (&own)[RADIX], int parts) {
#if ARCH >= 90
  parts > 1 ? ptx::cluster_sync() : __syncthreads();
#else
  __syncthreads();
#endif
  for (int digit = threadIdx.x; digit < RADIX; digit += blockDim.x) {
    int count = parts > 1 ? 0 : own[digit];
#if ARCH >= 90
#pragma unroll
    for (int part = 0; part < MAX_CLUSTER; ++part) {
      if (parts > 1 && part < parts) count += ptx::in_block(part, own[digit]);
    }
#endif
    total[digit] = count;
  }
  __syncthreads();
}

// A bound that the k largest values and their ties reach, and no others; NaN if that is -inf.
// for_each(visit) has to call visit(x) on the thread's values, at least k in all and none of them
// NaN. The cluster must synchronise again before a block ends.
template <class ForEach>
__device__ __forceinline__ float kth_largest(int k, int parts, ForEach for_each) {
  constexpr int BYTES = sizeof(Element) == 4 ? 4 : is_bf16<Element> ? 2 : 3;  // that can differ
  __shared__ __align__(32) int counts[BYTES][RADIX], total[RADIX];
  for (int i = threadIdx.x; i < BYTES * RADIX; i += blockDim.x) counts[i / RADIX][i % RADIX] = 0;
  __syncthreads();

  uint32_t known = 0, known_mask = 0;
  for (int byte = 0; byte < BYTES; ++byte) {
    const int shift = 24 - 8 * byte;
    for_each([&](float x) {
      const uint32_t bits = ordered_bits(x);
      if ((bits & known_mask) == known) atomicAdd(&counts[byte][(bits >> shift) % RADIX], 1);
    });
    add_histograms(total, counts[byte], parts);
    const Digit digit = kth_digit(total, k);
    known |= uint32_t(digit.value) << shift, known_mask |= 0xffu << shift;
    k -= digit.larger;
  }
  return from_ordered_bits(known);
}
