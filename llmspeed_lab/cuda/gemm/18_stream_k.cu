// gemm/stream_k: every multiprocessor gets the same number of steps, whatever the number of tiles.
//
// gemm/persistent deals out whole tiles, so 140 of them on 132 multiprocessors take two waves. Here
// the last tiles are cut along k (stream_k_scheduler.cuh). A block with an earlier part of a tile
// leaves its accumulators in a workspace, and the block with the last part adds them to its own: in
// a fixed order, so the bits never vary. Blocks wait only for earlier ones, so none waits for ever.
//
// The other loss is in tiles that are partly empty. wgmma is always 64 high, but its width goes in
// steps of 16, so SWAP computes the transposed product, to fit any number of tokens.
//
// Tiles that fit may be small, and then their loads are the limit. So a cluster is MULTICAST blocks
// high, which share b, and MULTICAST_A blocks wide, which share a.
//
// Tunables: BLOCK_M, BLOCK_N, STAGES, those two and SWAP. The schedule is an argument.
// Shared memory and registers: as in gemm/persistent.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     18_stream_k.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp16 \
     -DA_K_MAJOR=1 -DB_K_MAJOR=0 -DBLOCK_M=128 -DBLOCK_N=256 -DSTAGES=4 -DMULTICAST=2 \
     -DMULTICAST_A=1 -DSWAP=0
*/
#include "../common/flags.cuh"
#include "../hopper/transposed_epilogue.cuh"
#include "linear_combination.cuh"
#include "params.cuh"
#include "persistent.cuh"
#include "stream_k_scheduler.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;
using Roles = WarpRoles<CONSUMERS, (CONSUMERS > 1 && BLOCK_N > (CONSUMERS < 4 ? 128 : 96))>;

constexpr int CLUSTER_BLOCKS = MULTICAST * MULTICAST_A;
constexpr int CLUSTER_M = MULTICAST * BLOCK_M, CLUSTER_N = MULTICAST_A * BLOCK_N;
constexpr int LOADED_N = ceil_div(BLOCK_N, 8 * MULTICAST) * 8 * MULTICAST;  // in shares of 8 rows

// From here on, a, b and out are the matrices after any swap.
using TileA = OperandTile<BLOCK_M, SWAP ? B_K_MAJOR : A_K_MAJOR, MULTICAST_A, MULTICAST>;
using TileB = OperandTile<LOADED_N, SWAP ? A_K_MAJOR : B_K_MAJOR, MULTICAST>;
using Slot = TilePair<TileA, TileB>;
using State = PipelineState<Slot, STAGES, CLUSTER_BLOCKS>;
using Shared = SharedStorage<Ring<Slot, STAGES, CLUSTER_BLOCKS>, Roles, Output, BLOCK_N>;

// Tiles are numbered along the tokens first, swapped or not.
using Order = TileOrder<SWAP ? CLUSTER_N : CLUSTER_M, SWAP ? CLUSTER_M : CLUSTER_N, 8>;

// What one warp hands on. Each lane's accumulators go to the same lane of the same warp.
struct Partial {
  float4 sums[BLOCK_N / 8][WARP_SIZE];
};

// families/gemm/stream_k.py packs the same fields.
struct StreamKParams {
  GemmParams gemm;
  Partial* partials;  // one for each consumer warp of the grid
  int64_t* flags;     // likewise
  // What a flag holds once its Partial is there. Clearing the flags would take a launch. But new
  // memory does not hold these 64 random bits, since whoever reads them wipes them.
  int64_t ready;
  StreamKSchedule schedule;
  // A worker is a team of this many clusters. They take neighbouring tiles and keep in step, so
  // weights that they share come from DRAM once. The schedule counts a team's tiles as one.
  int team;
};

struct Params : StreamKParams {
  TensorMaps maps;
  // Each ends where its tiles end: by whether they are the last down, and the last across.
  CUtensorMap outs[2][2];
  bool has_outs;
  Order order;
  TileCoord last;  // the last tiles are moved back to here (last_start)

  __device__ __forceinline__ int worker() const { return blockIdx.x / CLUSTER_BLOCKS / team; }

  __device__ __forceinline__ TileCoord own_coord(int tile) const {
    const TileCoord coord = order[tile * team + blockIdx.x / CLUSTER_BLOCKS % team];
    const int down = blockIdx.x % MULTICAST * BLOCK_M;
    const int right = blockIdx.x / MULTICAST % MULTICAST_A * BLOCK_N;
    return {(SWAP ? coord.col : coord.row) + down, (SWAP ? coord.row : coord.col) + right};
  }

  __device__ __forceinline__ const CUtensorMap& out_for(TileCoord coord) const {
    return outs[coord.row >= last.row][coord.col >= last.col];
  }

  // This warp's place in the workspace, or that of its counterpart so many workers before.
  __device__ __forceinline__ int place(int warp, int before = 0) const {
    return (blockIdx.x - before * team * CLUSTER_BLOCKS) * Roles::CONSUMER_WARPS + warp;
  }
};

__device__ __forceinline__ void produce(State state, const Params& p) {
  Segments segments(p.schedule, p.worker());
  for (Segment segment; segments.next(segment);) {
    const TileCoord coord = p.own_coord(segment.tile);
    const WorkTile work = {min(coord.row, p.last.row), min(coord.col, p.last.col)};
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (int step = segment.first_step; step < segment.end_step; ++step, state.advance()) {
      Slot& slot = state.producer_acquire();
      slot.start_loads(p.maps, work, step, state.producer_expect());
    }
    if (p.has_outs) ptx::tma_prefetch_map(p.out_for(coord));
  }
  state.producer_tail();
}

// gemm/persistent's main loop.
__device__ __forceinline__ void multiply(Sums (&sums)[BLOCK_N / 8], State& state, int steps,
                                         int warp) {
  if (steps == 0) return;
  ptx::wgmma_fence(sums);
  State previous = state;
  auto operands = state.slot->descriptors(warp);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    state.consumer_wait();
    start_multiplying(sums, operands);
    ptx::wgmma_wait<1>(sums);
    if (step > 0) previous.consumer_release();
    previous = state;
    state.advance();
    operands = state.slot->descriptors(warp);
  }
  ptx::wgmma_wait<0>(sums);
  previous.consumer_release();
}

// The release orders the whole warp's stores before the flag.
__device__ __forceinline__ void hand_on(const Sums (&sums)[BLOCK_N / 8], const Params& p,
                                        int place) {
  const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
  for (int j = 0; j < BLOCK_N / 8; ++j) {
    const float (&own)[4] = sums[j].at;
    __stcg(&p.partials[place].sums[j][lane], make_float4(own[0], own[1], own[2], own[3]));
  }
  __syncwarp();
  if (ptx::elect_one()) ptx::store_release(p.flags[place], p.ready);
}

__device__ __forceinline__ void take_over(Sums (&sums)[BLOCK_N / 8], const Params& p, int place) {
  while (!__all_sync(ALL_LANES, ptx::load_acquire(p.flags[place]) == p.ready)) continue;
  __syncwarp();
  if (ptx::elect_one()) p.flags[place] = 0;
  __syncwarp();
#pragma unroll
  for (int j = 0; j < BLOCK_N / 8; ++j) {
    const float4 theirs = __ldcg(&p.partials[place].sums[j][threadIdx.x % WARP_SIZE]);
    float (&own)[4] = sums[j].at;
    own[0] += theirs.x, own[1] += theirs.y, own[2] += theirs.z, own[3] += theirs.w;
  }
}

// Two tiles that overlap may have been cut differently, and round differently. So only the last
// one writes what they share.
__device__ __forceinline__ void store(Sums (&sums)[BLOCK_N / 8], Shared& shared, const Params& p,
                                      TileCoord coord, int warp) {
  if (coord.row >= p.gemm.m || coord.col >= p.gemm.n) return;  // its cluster overhangs the edge
  const int top = min(coord.row, p.last.row), row = top + 16 * warp,
            col = min(coord.col, p.last.col);
  GemmParams own = p.gemm;
  if (coord.row < p.last.row) own.m = p.last.row;
  if (coord.col < p.last.col) own.n = p.last.col;
  scale_and_add<Output>(sums, own, row, col);

  const CUtensorMap& map = p.out_for(coord);
  if constexpr (SWAP) {
    if constexpr (sizeof(Output) == 2) {
      if (p.has_outs) {
        const int first = warp / 4 * 4;
        return store_transposed(&shared.epilogues[first], sums, map, col, top + 16 * first, warp);
      }
    }
    store_from_registers(sums, own.out, own.m, own.n, row, col);
  } else if (p.has_outs) {
    shared.epilogues[warp].store(sums, map, row, col);
  } else {
    shared.epilogues[warp].store_direct(sums, own.out, own.m, own.n, row, col);
  }
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  State state(shared.ring);
  Segments segments(p.schedule, p.worker());
  for (Segment segment; segments.next(segment);) {
    Sums sums[BLOCK_N / 8] = {};
    multiply(sums, state, segment.end_step - segment.first_step, warp);
    if (segment.end_step < p.schedule.steps) {
      hand_on(sums, p, p.place(warp));
    } else {
      const int others = segment.first_step ? p.schedule.others_in(segment.tile, p.worker()) : 0;
#pragma unroll 1
      for (int before = 1; before <= others; ++before) take_over(sums, p, p.place(warp, before));
      store(sums, shared, p, p.own_coord(segment.tile), warp);
    }
    __syncwarp();  // tells ptxas that the lanes have met again (TmaEpilogue::store)
  }
  ptx::tma_store_wait<0>();  // the boxes are gone once the block ends
}

__global__ void __launch_bounds__(Roles::THREADS, 1)
    gemm_stream_k(const __grid_constant__ Params p) {
  static_assert(STAGES >= 2, "a consumer holds two slots at a time");
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  start_pipeline<Roles>(shared.ring, p.maps, warp);

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    if (warp == Roles::CONSUMER_WARPS && ptx::elect_one()) produce(State(shared.ring), p);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    consume(shared, p, warp);
  }
}

// `out` is the output as it was given.
inline bool describe(Params& p, const Matrix<Output>& out) {
  const auto& [a, b, c, _, m, n, k, alpha, beta] = p.gemm;
  p.maps.has_operands = k > 0;
  p.has_outs = suits_tma(out, SWAP ? m : n);
  for (int i = 0; i < 4 && p.has_outs; ++i) {
    const int rows = i / 2 ? m : p.last.row, cols = i % 2 ? n : p.last.col;
    CUtensorMap& map = p.outs[i / 2][i % 2];
    if (!Box<Output>::describe(map, out.data, out.row_stride, SWAP ? cols : rows,
                               SWAP ? rows : cols))
      return false;
  }
  return TileA::describe(p.maps.a, a.data, a.row_stride, a.col_stride, m, k) &&
         TileB::describe(p.maps.b, b.data, b.col_stride, b.row_stride, n, k);
}

EXPORT int launch(const StreamKParams* given, cudaStream_t stream) {
  const auto& [a, b, c, out, m, n, k, alpha, beta] = given->gemm;
  Params p = {*given};
  if (SWAP) p.gemm = transposed(given->gemm);
  p.order = Order::covering(m, n);
  p.last = {last_start(p.gemm.m, BLOCK_M, TileA::ALIGNMENT),
            last_start(p.gemm.n, BLOCK_N, TileB::ALIGNMENT)};
  if (!describe(p, out)) return cudaErrorInvalidValue;

  const int clusters = p.schedule.workers * p.team;
  return launch_clusters<Shared>(gemm_stream_k, clusters, CLUSTER_BLOCKS, Roles::THREADS, true,
                                 stream, p);
}
