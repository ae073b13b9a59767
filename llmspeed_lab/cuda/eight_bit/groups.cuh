// Where each group begins, worked out on the GPU from the groups' sizes.
#pragma once
#include "../common/launch.cuh"

constexpr int MAX_GROUPS = 512;  // so that their sizes fit into a kernel's 4 KB of arguments

// families/gemm/eight_bit/group_sizes.py packs the same fields.
struct GroupSizes {
  const void* on_device;  // null if they came from the host
  int count, are_64_bit;
  int from_host[MAX_GROUPS];

  __device__ __forceinline__ int64_t operator[](int group) const {
    if (!on_device) return from_host[group];
    return are_64_bit ? static_cast<const int64_t*>(on_device)[group]
                      : static_cast<const int*>(on_device)[group];
  }
};

// starts[i] is the sum of the lengths before number i, and stops growing at `limit`.
struct Starts {
  int starts[MAX_GROUPS + 2];

  __device__ __forceinline__ int operator[](int i) const { return starts[i]; }
  __device__ __forceinline__ int length(int i) const { return starts[i + 1] - starts[i]; }

  // One warp does this, 32 lengths at a time. Each is cut to between 0 and `limit`.
  template <class LengthOf>
  __device__ __forceinline__ void add_up(int count, int limit, LengthOf length_of) {
    const int lane = threadIdx.x % WARP_SIZE;
    if (lane == 0) starts[0] = 0;
    for (int i = lane, before = 0; i - lane < count; i += WARP_SIZE) {
      const int64_t length = i < count ? length_of(i) : 0;
      int end = length < 0 ? 0 : length > limit ? limit : int(length);
#pragma unroll
      for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, end, distance);
        if (lane >= distance) end = min(end + earlier, limit);
      }
      end = min(before + end, limit);
      if (i < count) starts[i + 1] = end;
      before = __shfl_sync(ALL_LANES, end, WARP_SIZE - 1);
    }
    __syncwarp();
  }

  // The group that holds this position: the number that end at or before it. A whole warp calls.
  __device__ __forceinline__ int find(int position, int count) const {
    const int lane = threadIdx.x % WARP_SIZE;
    int found = 0;
#pragma unroll 1
    for (int i = lane; i - lane < count; i += WARP_SIZE) {
      found += __popc(__ballot_sync(ALL_LANES, i < count && starts[i + 1] <= position));
    }
    return found;
  }
};
