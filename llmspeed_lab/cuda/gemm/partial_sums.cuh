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

// A reduce-scatter. Each of WARPS warps has BLOCKS fragments, and the PARTS blocks, whose ranks are
// RANK_STEP apart, take turns to own one. So all of them share the adding and the storing.
template <int WARPS, int BLOCKS, int PARTS, int RANK_STEP>
struct PartialSums {
  static constexpr bool IS_SPLIT = PARTS > 1;
  static constexpr int FRAGMENTS = WARPS * BLOCKS, SENDERS = IS_SPLIT ? PARTS - 1 : 1;

  float4 inbox[ceil_div(FRAGMENTS, PARTS)][SENDERS][WARP_SIZE];

  // One thread calls this, once the cluster has met. `received` expects just this arrival.
  static __device__ __forceinline__ void expect(Mbarrier& received) {
    const int owned = ceil_div(FRAGMENTS - ptx::cluster_rank() / RANK_STEP, PARTS);
    ptx::mbarrier_arrive_expecting(received, owned * sizeof inbox[0]);
  }

  // A block's first WARPS warps call this, and the others must end. It calls store(total, column)
  // for each fragment that the block owns. Nobody reads another block's memory, so it may then end.
  template <class Store>
  __device__ __forceinline__ void add_up(const Sums (&sums)[BLOCKS], Mbarrier& received, int warp,
                                         Store store) {
    const unsigned rank = ptx::cluster_rank(), part = rank / RANK_STEP;
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
      const unsigned fragment = warp * BLOCKS + j, owner = fragment % PARTS;
      if (owner == part) continue;
      const int owners_rank = owner * RANK_STEP + rank % RANK_STEP;
      float4& place = inbox[fragment / PARTS][part - (part > owner)][lane];
      if constexpr (HAS_ST_ASYNC) {
        ptx::store_in_block(owners_rank, place, as_float4(sums[j]), received);
      } else {
        ptx::in_block(owners_rank, place) = as_float4(sums[j]);
      }
    }
    if constexpr (!HAS_ST_ASYNC) ptx::cluster_sync();

#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
      const unsigned fragment = warp * BLOCKS + j;
      if (fragment % PARTS != part) continue;
      if constexpr (HAS_ST_ASYNC) ptx::mbarrier_wait(received, 0);
      // The order is the same whoever the owner is, since two tiles may overlap (last_start).
      Sums total[1] = {};
#pragma unroll
      for (unsigned each = 0; each < PARTS; ++each) {
        const float4 term =
            each == part ? as_float4(sums[j]) : inbox[fragment / PARTS][each - (each > part)][lane];
        float (&sum)[4] = total[0].at;
        sum[0] += term.x, sum[1] += term.y, sum[2] += term.z, sum[3] += term.w;
      }
      store(total, 8 * j);
    }
  }

 private:
  static __device__ __forceinline__ float4 as_float4(const Sums& sums) {
    return {sums.at[0], sums.at[1], sums.at[2], sums.at[3]};
  }
};

// A thin block's shared memory. The partial sums get their own, if SPARE_BYTES are enough. A large
// tile's take the ring's place.
template <class SlotRing, class Partials, int SPARE_BYTES>
struct SplitKStorage {
  static constexpr bool HAS_ROOM = Partials::IS_SPLIT && int(sizeof(Partials)) <= SPARE_BYTES;
  static_assert(!Partials::IS_SPLIT || HAS_ROOM || sizeof(Partials) <= sizeof(SlotRing::slots),
                "too few STAGES");

  SlotRing ring;
  Mbarrier partials_received;
  float4 room[HAS_ROOM ? sizeof(Partials) / sizeof(float4) : 1];

  // Every consumer calls this after its last wgmma.
  __device__ __forceinline__ Partials& claim_partials() {
    if (HAS_ROOM) return reinterpret_cast<Partials&>(room);
    ptx::cluster_meet();  // the whole cluster has finished with its rings
    return reinterpret_cast<Partials&>(ring.slots);
  }
};
