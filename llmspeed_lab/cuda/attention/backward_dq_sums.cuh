// The single pass adds up dq in global memory, in FP32, and rounds it once every share is in.
#pragma once
#include "../common/flags.cuh"
#include "../hopper/bulk_ptx.cuh"
#include "../hopper/wgmma_ptx.cuh"
#include "backward_pass.cuh"

namespace one_pass {

// What one warpgroup makes of a step's dq: 64 x 64 sums. They stay in the order of its registers,
// which has no bank conflicts and needs no tensor map.
struct Patch {
  Vector<float, 4> sums[8][WARPGROUP_SIZE];

  __device__ __forceinline__ void fill(const Sums (&own)[8]) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const auto& [a, b, c, d] = own[j].at;
      sums[j][threadIdx.x % WARPGROUP_SIZE] = {a, b, c, d};
    }
  }
};

// A step has two patches: side by side if a head is 128 wide, or else one above the other.
constexpr int PATCHES = 2;

// They follow the RowTerms in the workspace. families/attention/backward/passes.py allocates it.
template <class Pass>
struct DqSums {
  static_assert(Pass::STEP * Pass::DIM == PATCHES * 64 * 64);

  Patch* patches;
  int64_t* turns;   // for each patch, how many blocks have added to it
  unsigned* drawn;  // how many steps warps have taken to round
  unsigned steps_per_head, steps;

  static DqSums in_workspace(const AttentionParams& a) {
    const unsigned heads = a.batch * a.heads, per_head = ceil_div(a.q_len, Pass::STEP);
    const size_t skipped = ceil_div(sizeof(RowTerms) * heads * a.q_len, 128) * 128;
    const auto patches = reinterpret_cast<Patch*>(static_cast<char*>(a.workspace) + skipped);
    const auto turns = reinterpret_cast<int64_t*>(patches + PATCHES * heads * per_head);
    const auto drawn = reinterpret_cast<unsigned*>(turns + PATCHES * heads * per_head);
    return {patches, turns, drawn, per_head, heads * per_head};
  }

  void clear_counters(cudaStream_t stream) const {
    cudaMemsetAsync(turns, 0, sizeof *turns * (PATCHES * steps + 1), stream);
  }

  // The head is numbered through the whole batch.
  __device__ __forceinline__ unsigned first_patch(unsigned head, unsigned query) const {
    return (head * steps_per_head + query / Pass::STEP) * PATCHES;
  }

  // One thread adds a patch from shared memory, in these three parts. Whoever has the first turn
  // stores instead, so the sums need no clearing.
  __device__ __forceinline__ void wait_for_turn(unsigned patch, int turn) const {
    while (turn > 0 && ptx::load_acquire(turns[patch]) != turn) continue;
    ptx::fence_for_async_global();
  }

  __device__ __forceinline__ void add(unsigned patch, int turn, const Patch& terms) const {
    if (turn == 0) {
      ptx::bulk_store(&patches[patch], &terms, sizeof terms);
    } else {
      ptx::bulk_add(&patches[patch], &terms, sizeof terms);
    }
    ptx::tma_store_commit();
    ptx::tma_store_wait<0>();  // after which `terms` may change
  }

  __device__ __forceinline__ void end_turn(unsigned patch, int turn) const {
    ptx::tma_store_finish();
    ptx::fence_for_async_global();
    ptx::store_release(turns[patch], turn + 1);
  }

  // A whole warp takes the finished sums, in these three parts.
  __device__ __forceinline__ unsigned draw_step() const {
    return uniform(threadIdx.x % WARP_SIZE == 0 ? atomicAdd(drawn, 1) : 0);
  }

  __device__ __forceinline__ void wait_for_all(unsigned step, int all_turns) const {
    const int64_t& counter = turns[PATCHES * step + threadIdx.x % PATCHES];
    while (!__all_sync(ALL_LANES, ptx::load_acquire(counter) == all_turns)) __nanosleep(200);
    __syncwarp();
  }

  // The step's 16 rows from `row` on, as a consumer's warp had them.
  __device__ __forceinline__ void read_rows(Sums (&sums)[Pass::DIM / 8], unsigned step, int row,
                                            float scale) const {
    const int thread = row % 64 / 16 * WARP_SIZE + threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int j = 0; j < Pass::DIM / 8; ++j) {
      const Vector<float, 4> four = patches[PATCHES * step + j / 8 + row / 64].sums[j % 8][thread];
#pragma unroll
      for (int e = 0; e < 4; ++e) sums[j].at[e] = four.at[e] * scale;
    }
  }
};

}  // namespace one_pass
