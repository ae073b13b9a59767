// Split-K in a cluster. Its blocks have each taken a part of k, and add up their accumulators
// through each other's shared memory: in a fixed order, so the bits never vary.
#pragma once
#include "../common/fragment.cuh"
#include "../hopper/async_ptx.cuh"

// Without it the stores need a barrier that releases them, which takes a third of a microsecond
// more.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
constexpr bool HAS_ST_ASYNC = false;
#else
constexpr bool HAS_ST_ASYNC = true;
#endif

// The PARTS blocks, whose ranks are RANK_STEP apart, take turns to own a warp's 16 rows.
template <int WARPS, int BLOCKS, int PARTS, int RANK_STEP>
struct PartialSums {
  float4 inbox[ceil_div(WARPS, PARTS)][PARTS][BLOCKS][WARP_SIZE];

  // A block's first WARPS warps call this, and the others must end. It is true in the owners, whose
  // sums are then the totals. Nobody reads another block's memory, so the rest may end at once.
  __device__ __forceinline__ bool add_up(Sums (&sums)[BLOCKS], Mbarrier& received, int warp) {
    const unsigned rank = ptx::cluster_rank(), part = rank / RANK_STEP, owner = warp % PARTS;
    const int lane = threadIdx.x % WARP_SIZE, owners_rank = owner * RANK_STEP + rank % RANK_STEP;
    if (warp == 0 && ptx::elect_one()) ptx::mbarrier_init(received, 1);
    ptx::cluster_meet();  // every block's wgmmas have finished with the memory under `inbox`
    const int expected_bytes = ceil_div(WARPS - int(part), PARTS) * sizeof inbox[0];
    if (warp == 0 && ptx::elect_one()) ptx::mbarrier_arrive_expecting(received, expected_bytes);
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
      const float4 own = {sums[j].at[0], sums[j].at[1], sums[j].at[2], sums[j].at[3]};
      float4& place = inbox[warp / PARTS][part][j][lane];
      if constexpr (HAS_ST_ASYNC) {
        ptx::store_in_block(owners_rank, place, own, received);
      } else {
        ptx::in_block(owners_rank, place) = own;
      }
      sums[j] = {};
    }
    if constexpr (!HAS_ST_ASYNC) ptx::cluster_arrive();
    if (part != owner) return false;
    HAS_ST_ASYNC ? ptx::mbarrier_wait(received, 0) : ptx::cluster_wait();

    // The order is the same whoever the owner is, since two tiles may overlap (last_start).
#pragma unroll
    for (int each = 0; each < PARTS; ++each) {
#pragma unroll
      for (int j = 0; j < BLOCKS; ++j) {
        const float4 theirs = inbox[warp / PARTS][each][j][lane];
        float (&own)[4] = sums[j].at;
        own[0] += theirs.x, own[1] += theirs.y, own[2] += theirs.z, own[3] += theirs.w;
      }
    }
    return true;
  }
};
