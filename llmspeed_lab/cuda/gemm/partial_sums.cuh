// Split-K in a cluster. Its blocks have each taken a part of k, and add up their accumulators
// through each other's shared memory: in a fixed order, so the bits never vary.
#pragma once
#include "../common/fragment.cuh"
#include "../hopper/async_ptx.cuh"

// The PARTS blocks, whose ranks are RANK_STEP apart, take turns to own a warp's 16 rows.
template <int WARPS, int BLOCKS, int PARTS, int RANK_STEP>
struct PartialSums {
  float4 inbox[ceil_div(WARPS, PARTS)][PARTS][BLOCKS][WARP_SIZE];

  // A block's first WARPS warps call this, and the others must end. It is true in the owners, whose
  // sums are then the totals. Nobody reads another block's memory, so the rest may end at once.
  __device__ __forceinline__ bool add_up(Sums (&sums)[BLOCKS], Mbarrier& received, int warp) {
    const unsigned rank = ptx::cluster_rank(), part = rank / RANK_STEP, owner = warp % PARTS;
    const int lane = threadIdx.x % WARP_SIZE;
    if (warp == 0 && ptx::elect_one()) ptx::mbarrier_init(received, 1);
    ptx::cluster_meet();  // every block's wgmmas have finished with the memory under `inbox`
    const int owned = ceil_div(WARPS - int(part), PARTS);
    if (warp == 0 && ptx::elect_one())
      ptx::mbarrier_arrive_expecting(received, owned * sizeof inbox[0]);
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
      const float (&own)[4] = sums[j].at;
      ptx::store_in_block(owner * RANK_STEP + rank % RANK_STEP, inbox[warp / PARTS][part][j][lane],
                          make_float4(own[0], own[1], own[2], own[3]), received);
      sums[j] = {};
    }
    if (part != owner) return false;
    ptx::mbarrier_wait(received, 0);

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
