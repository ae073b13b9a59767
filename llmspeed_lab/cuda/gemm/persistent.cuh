// The frame that the persistent GEMMs share, whatever they multiply: a slot's tiles, the tensor
// maps, the layout of shared memory, and how a block starts.
#pragma once
#include "../hopper/cluster_launch.cuh"
#include "../hopper/epilogue.cuh"
#include "../hopper/ring.cuh"
#include "../hopper/warp_roles.cuh"
#include "operand_tile.cuh"
#include "tile_scheduler.cuh"

// Made on the host and passed by value, so nothing can change them while a copy is using them.
struct TensorMaps {
  CUtensorMap a, b, out;
  bool has_operands;  // k may be 0
  bool has_out;       // the output suits TMA
};

// TMA writes only whole, aligned 16-byte chunks.
template <class Out>
bool suits_tma(const Matrix<Out>& out, int cols) {
  constexpr int CHUNK_COLS = 16 / sizeof(Out);
  return out.col_stride == 1 && out.row_stride % CHUNK_COLS == 0 && cols % CHUNK_COLS == 0 &&
         reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
}

// On the host: the same product, as out^T = b^T @ a^T. No data moves.
template <class Params>
Params transposed(const Params& p) {
  const auto turn = [](auto matrix) {
    return decltype(matrix){matrix.data, matrix.col_stride, matrix.row_stride};
  };
  return {turn(p.b), turn(p.a), turn(p.c), turn(p.out), p.n, p.m, p.k, p.alpha, p.beta};
}

// While the previous kernel finishes, the first steps' tiles can already come as far as L2. Small
// operands are worth prefetching whole. Large ones keep the memory busy by themselves, and more
// than a first helping would get in the way of the previous kernel's loads.
constexpr int SMALL_BYTES = 6 << 20, MOST_PREFETCHED_STEPS = 16, FIRST_HELPING_BYTES = 3 << 19;

// On the host. `step_bytes` are those of both operands.
inline int steps_to_prefetch(int64_t step_bytes, int steps) {
  if (steps <= SMALL_BYTES / step_bytes) return MOST_PREFETCHED_STEPS;
  return min(max(int(FIRST_HELPING_BYTES / step_bytes), 2), MOST_PREFETCHED_STEPS);
}

// The blocks that will want the same operand take turns, so that each step's is asked for once.
// This one is number `own` of `readers`.
template <class Prefetch>
__device__ __forceinline__ void prefetch_in_turns(int first_step, int end_step, int own,
                                                  int readers, Prefetch prefetch) {
#pragma unroll 1
  for (int step = first_step + own; step < end_step; step += readers) prefetch(step);
}

// One step's operands.
template <class TileA, class TileB>
struct TilePair {
  TileA a;
  TileB b;

  __device__ __forceinline__ void start_loads(const TensorMaps& maps, const WorkTile& work,
                                              int step, Mbarrier& full) {
    a.start_load(maps.a, work.a_row, step * TileA::DEPTH, full);
    b.start_load(maps.b, work.b_row, step * TileB::DEPTH, full);
  }

  // Where wgmma finds a consumer warp's operands: its warpgroup's 64 rows of a, and all of b.
  __device__ __forceinline__ Descriptors<TileA, TileB> descriptors(int warp) const {
    return {a, warp / 4 * WARPGROUP_M, b};
  }
};

// The ring, and an epilogue for each consumer warp, with as many boxes as BUDGET bytes allow.
template <class SlotRing, class Roles, class Out, int TILE_N, int BUDGET = MAX_SHARED_BYTES>
struct SharedStorage {
  static constexpr int SPARE_BYTES = BUDGET - int(sizeof(SlotRing));
  using Epilogue = TmaEpilogue<Out, boxes_within<Out>(SPARE_BYTES / Roles::CONSUMER_WARPS, TILE_N)>;

  SlotRing ring;
  Epilogue epilogues[Roles::CONSUMER_WARPS];
};

template <class Roles>
__device__ __forceinline__ void prefetch_maps(const TensorMaps& maps, int warp) {
  if (warp == 1 && ptx::elect_one() && maps.has_out) ptx::tma_prefetch_map(maps.out);
  if (warp == Roles::CONSUMER_WARPS && ptx::elect_one() && maps.has_operands) {
    ptx::tma_prefetch_map(maps.a);
    ptx::tma_prefetch_map(maps.b);
  }
}

// Every thread's first act. It touches no tensor, so the previous kernel may still be running.
template <class Roles, class Slot, int SLOTS, int SHARERS>
__device__ __forceinline__ void start_pipeline(Ring<Slot, SLOTS, SHARERS>& ring,
                                               const TensorMaps& maps, int warp,
                                               int producer_threads = 1) {
  if (warp == 0 && ptx::elect_one()) ring.init(Roles::CONSUMER_WARPS, producer_threads);
  prefetch_maps<Roles>(maps, warp);
  SHARERS > 1 ? ptx::cluster_meet() : __syncthreads();  // the barriers exist, in every sharer
}

// Whether a consumer warp's 16 rows can go by TMA, which stops at the output's edge, and not at
// end_row.
__device__ __forceinline__ bool goes_by_tma(const TensorMaps& maps, const WorkTile& work,
                                            int warp) {
  return maps.has_out && work.row + 16 * warp + 16 <= work.end_row;
}

// A consumer warp's 16 rows of a tile. Where TMA cannot store them, the warp does so itself.
template <class Out, int BOXES, int BLOCKS>
__device__ __forceinline__ void store_tile(TmaEpilogue<Out, BOXES>& epilogue,
                                           const Sums (&results)[BLOCKS], const TensorMaps& maps,
                                           const Matrix<Out>& out, int cols, const WorkTile& work,
                                           int warp) {
  const int row = work.row + 16 * warp;
  if (row >= work.end_row) return;
  if (goes_by_tma(maps, work, warp)) return epilogue.store(results, maps.out, row, work.col);
  ptx::tma_store_wait<0>();  // TMA may still be storing an earlier tile's boxes
  epilogue.store_direct(results, out, work.end_row, cols, row, work.col);
}
