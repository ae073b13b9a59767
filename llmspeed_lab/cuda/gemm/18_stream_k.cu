// gemm/stream_k: every multiprocessor gets the same number of steps, whatever the number of tiles.
//
// gemm/persistent deals out whole tiles, so 140 of them on 132 multiprocessors take two waves. Here
// the last tiles are cut along k (stream_k_scheduler.cuh). A block with an earlier part of a tile
// leaves its accumulators in a workspace, and the block with the last part adds them to its own: in
// a fixed order, so the bits never vary. Blocks wait only for earlier ones, so none waits for ever.
//
// The other loss is in tiles that are partly empty. wgmma is always 64 high, but its width goes in
// steps of 8, so SWAP computes the transposed product, to fit any number of tokens. The width is an
// argument, or nearly every number of tokens would cost a build.
//
// Tiles that fit may be small, and then their loads are the limit. So a cluster is `multicast`
// blocks high, which share b, and `multicast_a` blocks wide, which share a.
//
// Tunables: BLOCK_M and SWAP. The others are arguments (StreamKParams).
// Shared memory: all there is, for the ring. Registers: up to 192 sums per consumer thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     18_stream_k.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp16 \
     -DA_K_MAJOR=1 -DB_K_MAJOR=0 -DBLOCK_M=128 -DSWAP=0
*/
#include "../common/flags.cuh"
#include "../hopper/dynamic_ring.cuh"
#include "../hopper/wgmma_any_width.cuh"
#include "borrowing_epilogue.cuh"
#include "cluster_tiling.cuh"
#include "linear_combination.cuh"
#include "operand_loader.cuh"
#include "params.cuh"
#include "persistent.cuh"
#include "store_from_registers.cuh"
#include "stream_k_scheduler.cuh"

// A strip is a wgmma's 64 rows. Four warpgroups would have too few registers, so two take two each.
constexpr int STRIPS = BLOCK_M == 256 ? 2 : 1, CONSUMERS = BLOCK_M / WARPGROUP_M / STRIPS;
constexpr int WIDEST = BLOCK_M <= 128 ? 256 : 192, BLOCKS = WIDEST / 8;
using Roles = WarpRoles<CONSUMERS>;
constexpr int PRODUCER_REGISTERS = STRIPS > 1 ? 24 : Roles::PRODUCER_REGISTERS;
constexpr int CONSUMER_REGISTERS = STRIPS > 1 ? 240 : Roles::CONSUMER_REGISTERS;
using Accumulators = Sums[STRIPS][BLOCKS];  // those past the tile's width are never stored

// From here on, a, b and out are the matrices after any swap.
using TileA = OperandTile<BLOCK_M, SWAP ? B_K_MAJOR : A_K_MAJOR>;
using TileB = OperandTile<WIDEST, SWAP ? A_K_MAJOR : B_K_MAJOR>;
using Slot = TilePair<TileA, TileB>;
using Shared = DynamicRing<Slot>;
using State = DynamicPipelineState<Slot>;
using Tiling = ClusterTiling<BLOCK_M, SWAP>;

// families/gemm/stream_k.py packs the same fields.
struct StreamKParams {
  GemmParams gemm;
  float4* partials;  // a tile for each block of the grid
  int64_t* flags;    // one for each 16 rows of those
  // What a flag holds once its rows are there. Clearing the flags would take a launch. But new
  // memory does not hold these 64 random bits, since whoever reads them wipes them.
  int64_t ready;
  StreamKSchedule schedule;
  // A worker is a team of this many clusters. They take neighbouring tiles and keep in step, so
  // weights that they share come from DRAM once. The schedule counts a team's tiles as one.
  int team;
  int block_n, stages, multicast, multicast_a;
};

// With what `launch` works out from those.
struct Params : StreamKParams {
  StreamKScheduler scheduler = {schedule};
  FastDivisor by_team = FastDivisor::of(team);
  Tiling tiling;
  RingShape ring;
  int prefetched_steps;
  TensorMaps maps;

  __device__ __forceinline__ int worker() const { return blockIdx.z / by_team; }

  __device__ __forceinline__ TileCoord own_tile(Segment segment) const {
    return tiling.own_tile((segment.tile - worker()) * team + blockIdx.z);
  }

  // The place in the workspace of a block's n-th 16 rows: this one, or so many workers before.
  __device__ __forceinline__ int place(int nth, int before = 0) const {
    const int cluster = blockIdx.z - before * team;
    return ((cluster * multicast_a + blockIdx.y) * multicast + blockIdx.x) * (BLOCK_M / 16) + nth;
  }

  // Each lane's accumulators go to the same lane of the same warp.
  __device__ __forceinline__ float4* partial_at(int place) const {
    return partials + place * (block_n / 8) * WARP_SIZE + threadIdx.x % WARP_SIZE;
  }
};

// A whole warp finds the block's first tile while the barriers are being made. Returns its corner.
__device__ __forceinline__ TileCoord prefetch(const Params& p) {
  Segment segment;
  Segments(p.scheduler, p.worker()).next(segment);
  const TileCoord tile = p.own_tile(segment), corner = p.tiling.corner_of(tile);
  const int first = segment.first_step, end = min(segment.end_step, first + p.prefetched_steps);
  const int down = p.tiling.tiles_down(), across = p.tiling.tiles_across();
  if (ptx::elect_one()) {
    prefetch_in_turns(first, end, tile.col, across, [&](int step) {
      OperandLoader<TileA>::prefetch(p.maps.a, BLOCK_M, corner.row, step);
    });
    prefetch_in_turns(first, end, tile.row, down, [&](int step) {
      OperandLoader<TileB>::prefetch(p.maps.b, p.block_n, corner.col, step);
    });
  }
  __syncwarp();
  return corner;
}

template <bool SHARES_A, bool SHARES_B>
__device__ __forceinline__ void load_segments(State state, const Params& p, TileCoord corner) {
  OperandLoader<TileA, SHARES_A> a(p.maps.a, BLOCK_M, p.tiling.row_ranks(), blockIdx.y);
  OperandLoader<TileB, SHARES_B> b(p.maps.b, p.block_n, p.tiling.column_ranks(), blockIdx.x);
  Segments segments(p.scheduler, p.worker());
  Segment segment;
  segments.next(segment);
  while (true) {
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (int step = segment.first_step; step < segment.end_step; ++step, state.advance()) {
      Slot& slot = state.producer_acquire();
      Mbarrier& full = state.producer_expect();
      a.start_load(slot.a, corner.row, step, full);
      b.start_load(slot.b, corner.col, step, full);
    }
    if (!segments.next(segment)) break;
    corner = p.tiling.corner_of(p.own_tile(segment));
  }
  state.producer_tail();
}

// A small tile's step is so short that the producer's branches would hold it up. So its loop is
// compiled once for each way of sharing.
__device__ __forceinline__ void produce(State state, const Params& p, TileCoord corner) {
  if (p.multicast_a > 1 && p.multicast > 1) return load_segments<true, true>(state, p, corner);
  if (p.multicast_a > 1) return load_segments<true, false>(state, p, corner);
  if (p.multicast > 1) return load_segments<false, true>(state, p, corner);
  load_segments<false, false>(state, p, corner);
}

// gemm/persistent's main loop, for one width. But it keeps its `last` slot, for the epilogue.
template <int WIDTH>
__device__ __forceinline__ void multiply(Accumulators& sums, State& state, State& last, int steps,
                                         int warp) {
  auto& first_strip = reinterpret_cast<Sums(&)[WIDTH / 8]>(sums[0]);
  auto& last_strip = reinterpret_cast<Sums(&)[WIDTH / 8]>(sums[STRIPS - 1]);
  const uint32_t to_next_strip = TileA::distance_to(CONSUMERS * WARPGROUP_M);
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
  // The first wgmma overwrites them, but these versions of ptxas serialise it unless they are set.
#pragma unroll
  for (int j = 0; j < WIDTH / 8; ++j) first_strip[j] = last_strip[j] = {};
  ptx::pin(last_strip);
  ptx::wgmma_fence(first_strip);
#endif
  auto operands = state.slot->descriptors(warp);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    state.consumer_wait();
    ptx::wgmma_fence(first_strip);
#pragma unroll
    for (int i = 0; i < TileA::DEPTH / 16 * STRIPS; ++i) {
      const int k = i / STRIPS * 16, strip = i % STRIPS;
      const uint64_t a = TileA::moved(moved_by(operands.a, strip * to_next_strip), k);
      ptx::wgmma_of_width<WIDTH, TileA::ALONG_K, TileB::ALONG_K>(
          sums[strip], a, TileB::moved(operands.b, k), step > 0 || k > 0);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>(first_strip);
    if (step > 0) last.consumer_release();
    last = state;
    state.advance();
    operands = state.slot->descriptors(warp);
  }
  ptx::wgmma_wait<0>(first_strip);
  ptx::pin(last_strip);
}

// The release orders the whole warp's stores before the flag.
__device__ __forceinline__ void hand_on(const Sums (&sums)[BLOCKS], const Params& p, int place) {
  float4* partial = p.partial_at(place);
#pragma unroll
  for (int j = 0; j < BLOCKS; ++j) {
    const float4 own = {sums[j].at[0], sums[j].at[1], sums[j].at[2], sums[j].at[3]};
    if (8 * j < p.block_n) __stcg(partial + j * WARP_SIZE, own);
  }
  __syncwarp();
  if (ptx::elect_one()) ptx::store_release(p.flags[place], p.ready);
}

__device__ __forceinline__ void take_over(Sums (&sums)[BLOCKS], const Params& p, int place) {
  while (!__all_sync(ALL_LANES, ptx::load_acquire(p.flags[place]) == p.ready)) continue;
  __syncwarp();
  if (ptx::elect_one()) p.flags[place] = 0;
  __syncwarp();
  const float4* partial = p.partial_at(place);
  constexpr int AT_ONCE = BLOCK_M <= 128 ? 8 : 4;  // as many loads as there are registers for
#pragma unroll
  for (int j = 0; j < BLOCKS; ++j) {
    if (j % AT_ONCE == 0 && 8 * j >= p.block_n) break;
    const float4 theirs = 8 * j < p.block_n ? __ldcg(partial + j * WARP_SIZE) : float4{};
    float (&own)[4] = sums[j].at;
    own[0] += theirs.x, own[1] += theirs.y, own[2] += theirs.z, own[3] += theirs.w;
  }
}

// A tile's n-th 16 rows. Two tiles that overlap may have been cut differently, and round
// differently. So only the last one writes what they share.
template <int BLOCKS>  // only so that `if constexpr` can leave out what would not compile
__device__ __forceinline__ void store(Sums (&sums)[BLOCKS], Slot& slot, const Params& p,
                                      TileCoord tile, int nth) {
  GemmParams own = p.gemm;
  if (tile.row * BLOCK_M >= own.m || tile.col * p.block_n >= own.n) return;  // a cluster overhangs
  const auto [top, col] = p.tiling.corner_of(tile);
  const TileCoord last = p.tiling.last;
  if (top < last.row) own.m = last.row;
  if (col < last.col) own.n = min(col + p.block_n, last.col);
  if (own.alpha != 1 || own.beta != 0 || own.k == 0) {
#pragma unroll
    for (int j = 0; j < BLOCKS; j += 8) {  // or the loads of c would want too many registers
      if (col + 8 * j >= own.n) break;
      auto& some = reinterpret_cast<Sums(&)[8]>(sums[j]);
      for (Sums& each : some) each = own.k ? each : Sums{};  // with no steps, nothing has set them
      scale_and_add<Output>(some, own, top + 16 * nth, col + 8 * j);
    }
  }

  Box<Output>* boxes = reinterpret_cast<Box<Output>*>(&slot.a);
  const CUtensorMap* map = p.maps.has_out ? &p.maps.out : nullptr;
  using Epilogue = BorrowingEpilogue<Output>;
  if constexpr (!SWAP) {
    Epilogue{boxes, nth, map, own.out, own.m, own.n}.store(sums, top, col);
  } else if constexpr (sizeof(Output) == 2) {
    Epilogue{boxes, nth, map, own.out.transposed(), own.n, own.m}.store_transposed(sums, col, top);
  } else {
    store_from_registers(sums, own.out, own.m, own.n, top + 16 * nth, col);
  }
}

// What follows a segment's main loop, for each of the warp's strips.
__device__ __forceinline__ void finish(Accumulators& sums, Slot& slot, const Params& p,
                                       Segment segment, TileCoord tile, int warp) {
  const int others = segment.first_step ? p.scheduler.others_in(segment.tile, p.worker()) : 0;
#pragma unroll
  for (int strip = 0; strip < STRIPS; ++strip) {
    const int nth = strip * Roles::CONSUMER_WARPS + warp;
    if (segment.end_step < p.schedule.steps) {
      hand_on(sums[strip], p, p.place(nth));
    } else {
#pragma unroll 1
      for (int before = 1; before <= others; ++before) {
        take_over(sums[strip], p, p.place(nth, before));
      }
      store(sums[strip], slot, p, tile, nth);
    }
  }
  ptx::tma_store_wait<0>();
  __syncwarp();
}

// The very last slot is never released, so that no block has to wait for another's epilogue.
__device__ __forceinline__ void consume(State state, const Params& p, int warp) {
  Segments segments(p.scheduler, p.worker());
  State last = state;
  int steps = 0;
  for (Segment segment; segments.next(segment);) {
    if (steps > 0) last.consumer_release();  // the previous segment's
    __syncwarp();  // tells ptxas that the lanes have met again (TmaEpilogue::store)
    const TileCoord tile = p.own_tile(segment);
    steps = segment.end_step - segment.first_step;
    Accumulators sums;
    if (steps > 0) {
      with_width<8, WIDEST>(p.block_n, [&](auto width) {
        multiply<decltype(width)::COLS>(sums, state, last, steps, warp);
      });
    }
    finish(sums, *last.slot, p, segment, tile, warp);
  }
}

__global__ void __launch_bounds__(Roles::THREADS, 1)
    gemm_stream_k(const __grid_constant__ Params p) {
  Shared& ring = tma_shared_memory<Shared>();
  const int warp = warp_index();
  if (warp == 0) ring.init(p.ring, Roles::CONSUMER_WARPS);
  prefetch_maps<Roles>(p.maps, warp);
  ptx::cluster_arrive_relaxed();
  const bool produces = warp == Roles::CONSUMER_WARPS;
  const TileCoord first_corner = produces ? prefetch(p) : TileCoord{};
  ptx::cluster_wait();  // the barriers exist, in every block

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<PRODUCER_REGISTERS>();
    if (produces && ptx::elect_one()) produce(State(ring, p.ring), p, first_corner);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<CONSUMER_REGISTERS>();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
    consume(State(ring, p.ring), p, warp);
  }
}

// `out` is the output as it was given.
inline bool describe(Params& p, const Matrix<Output>& out) {
  const auto& [a, b, c, _, m, n, k, alpha, beta] = p.gemm;
  const int rows = SWAP ? n : m, cols = SWAP ? m : n;
  TensorMaps& maps = p.maps;
  maps.has_operands = k > 0;
  maps.has_out = suits_tma(out, cols);
  return TileA::describe(maps.a, a.data, a.row_stride, a.col_stride, m, k) &&
         OperandLoader<TileB>::describe(maps.b, b.data, b.col_stride, b.row_stride, n, k,
                                        p.block_n) &&
         (!maps.has_out || Box<Output>::describe(maps.out, out.data, out.row_stride, rows, cols));
}

EXPORT int launch(const StreamKParams* given, cudaStream_t stream) {
  Params p = {*given};
  if (SWAP) p.gemm = transposed(given->gemm);
  if (p.block_n > WIDEST || !describe(p, given->gemm.out)) return cudaErrorInvalidValue;

  const int m = p.gemm.m, n = p.gemm.n;
  const dim3 cluster(p.multicast, p.multicast_a);
  const TileCoord alignment = {TileA::ALIGNMENT, SWAP && TileB::ALONG_K ? 1 : TileB::ALIGNMENT};
  p.tiling = Tiling::covering(m, n, p.block_n, cluster, alignment);
  const int slot_bytes = sizeof(TileA) + OperandLoader<TileB>::bytes(p.block_n);
  p.ring = {p.stages, slot_bytes, p.multicast * p.multicast_a};
  const int64_t step_bytes = (int64_t(m) + n) * TileA::DEPTH * sizeof(Element);
  p.prefetched_steps = steps_to_prefetch(step_bytes, p.schedule.steps);

  const dim3 clusters(1, 1, p.schedule.workers * p.team);
  return launch_clusters<Shared>(gemm_stream_k, clusters, cluster, Roles::THREADS, true, stream, p);
}
