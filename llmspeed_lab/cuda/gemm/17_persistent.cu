// gemm/persistent: warps with one job each, in blocks that stay until the work is done.
//
// In gemm/wgmma the tensor cores stop at every step's barrier, and again while a block starts and
// ends. Here a producer keeps a ring of tiles full, and consumers do nothing but multiply them. A
// block takes tile after tile, so that one tile's results leave while the next is being computed.
// MULTICAST blocks, one above the other, read their common tiles of b only once.
//
// A thin product has too few tiles to fill the GPU. For those, SPLIT_K blocks share one tile, and
// SWAP computes the transposed product, since wgmma can be as narrow as 16 but is always 64 high.
//
// Tunables: BLOCK_M, BLOCK_N, STAGES, MULTICAST, SPLIT_K, SWAP, BAND (tile_scheduler.cuh), and the
// switches PERSISTENT, TMA_STORE, OVERLAP and EARLY_LAUNCH.
// Shared memory: 192 KB for four stages of 128x256x64, and 32 KB for results on their way out.
// Registers: 232 per consumer thread, of which 128 are sums and 64 the last tile's results, and 40
// per producer thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     17_persistent.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp16 \
     -DA_K_MAJOR=1 -DB_K_MAJOR=0 -DBLOCK_M=128 -DBLOCK_N=256 -DSTAGES=4 -DMULTICAST=1 -DSPLIT_K=1 \
     -DSWAP=0 -DBAND=16 -DPERSISTENT=1 -DTMA_STORE=1 -DOVERLAP=1 -DEARLY_LAUNCH=1
*/
#include "linear_combination.cuh"
#include "overlapped_epilogue.cuh"
#include "params.cuh"
#include "partial_sums.cuh"
#include "persistent.cuh"
#include "store_from_registers.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;
using Roles = WarpRoles<CONSUMERS, (CONSUMERS > 1 && BLOCK_N > 128)>;
using Scheduler = TileScheduler<BLOCK_M, BLOCK_N, MULTICAST, BAND, SPLIT_K>;
constexpr bool THIN = SWAP || SPLIT_K > 1 || BLOCK_N < 64;  // then a block has only one tile

// From here on, a, b and out are the matrices after any swap.
using TileA = OperandTile<BLOCK_M, SWAP ? B_K_MAJOR : A_K_MAJOR>;
using TileB = OperandTile<BLOCK_N, SWAP ? A_K_MAJOR : B_K_MAJOR, MULTICAST>;
constexpr int BLOCK_K = TileA::DEPTH;

using Slot = TilePair<TileA, TileB>;
using SlotRing = Ring<Slot, STAGES, MULTICAST>;
using State = PipelineState<Slot, STAGES, MULTICAST>;

// With a short ring two blocks share a multiprocessor, each with 1 KB that CUDA keeps for itself.
// A thin block has one more barrier, which the tiles' alignment rounds up to 1 KB.
constexpr int HALF_SHARED_BYTES = (MAX_SHARED_BYTES - 1024) / 2;
constexpr int LEAST_BYTES =
    sizeof(SlotRing) + (THIN ? 1024 : Roles::CONSUMER_WARPS * sizeof(Box<Output>));
constexpr int RESIDENT = !Roles::MOVES_REGISTERS && LEAST_BYTES <= HALF_SHARED_BYTES ? 2 : 1;
constexpr int BUDGET = RESIDENT == 2 ? HALF_SHARED_BYTES : MAX_SHARED_BYTES;

using Partials = PartialSums<Roles::CONSUMER_WARPS, BLOCK_N / 8, SPLIT_K, MULTICAST>;

template <bool IS_THIN>
struct Storage : SharedStorage<SlotRing, Roles, Output, BLOCK_N, BUDGET> {};

template <>
struct Storage<true> : SplitKStorage<SlotRing, Partials, BUDGET - LEAST_BYTES> {};
using Shared = Storage<THIN>;

struct Params {
  TensorMaps maps;
  GemmParams gemm;
  Scheduler::Problem problem;
  int prefetched_steps;
  bool triggers_late;  // the producer lets the next kernel start, shortly before its last loads
};

// The producer's last lap of the ring. With fewer steps some sizes are erratic, and up to a third
// slower. With more, the early start gains less.
constexpr int STEPS_AFTER_TRIGGER = STAGES;

__device__ __forceinline__ void prefetch(const Params& p) {
  const Scheduler::Order& order = p.problem.order;
  const int tile = Scheduler(order.count()).first;
  const WorkTile work = Scheduler::work_for(p.problem, tile);
  const int down = order[tile].row / (MULTICAST * BLOCK_M), across = order[tile].col / BLOCK_N;
  const int first = work.first_step, end = first + min(work.steps, p.prefetched_steps);
  prefetch_in_turns(first, end, across, order.across,
                    [&](int step) { TileA::prefetch(p.maps.a, work.a_row, step * BLOCK_K); });
  prefetch_in_turns(first, end, down, order.down,
                    [&](int step) { TileB::prefetch(p.maps.b, work.b_row, step * BLOCK_K); });
}

__device__ __forceinline__ void produce(State state, const Params& p) {
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
    ptx::wait_for_previous_kernel();
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, state.advance()) {
      Slot& slot = state.producer_acquire();
      Mbarrier& full = state.producer_expect();
      slot.start_loads(p.maps, work, step, full);
      const int steps_left = work.first_step + work.steps - step;
      if (THIN && steps_left <= STEPS_AFTER_TRIGGER) ptx::let_next_kernel_start();
    }
  }
  state.producer_tail();
}

// A step's wgmmas are issued before the previous step's are awaited, so there is no bubble.
template <class Meanwhile>
__device__ __forceinline__ void multiply_tile(Sums (&sums)[BLOCK_N / 8], State& state, int steps,
                                              int warp, Meanwhile meanwhile) {
  if (steps == 0) return;
  ptx::wgmma_fence(sums);  // or the compiler may zero the accumulators inside the pipeline
  State previous = state;
  auto operands = state.slot->descriptors(warp);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    state.consumer_wait();
    start_multiplying(sums, operands);
    ptx::wgmma_wait<1>(sums);
    if (step > 0) previous.consumer_release();
    meanwhile();
    previous = state;
    state.advance();
    operands = state.slot->descriptors(warp);  // early, so that no wgmma waits for it
  }
  ptx::wgmma_wait<0>(sums);
  previous.consumer_release();
}

template <class Shared>
__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  // Beside its accumulators and 40 registers for the rest, a thread may have room for the results.
  constexpr bool HAS_ROOM = RESIDENT == 1 && BLOCK_N * 3 / 4 + 40 <= Roles::CONSUMER_REGISTERS;
  constexpr bool OVERLAPS = OVERLAP && sizeof(Output) == 2 && HAS_ROOM;
  const GemmParams& gemm = p.gemm;
  auto& epilogue = shared.epilogues[warp];
  OverlappedEpilogue<Output, BLOCK_N, Roles::CONSUMER_WARPS, OVERLAPS> last_results;
  State state(shared.ring);
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
    Sums sums[BLOCK_N / 8] = {};
    multiply_tile(sums, state, work.steps, warp, [&] { last_results.step(epilogue, p.maps.out); });
    last_results.flush(epilogue, p.maps.out);

    const int row = work.row + 16 * warp;
    if (row >= gemm.m) continue;
    scale_and_add<Output>(sums, gemm, row, work.col);
    if (!p.maps.has_out) {
      epilogue.store_direct(sums, gemm.out, gemm.m, gemm.n, row, work.col);
    } else if (OVERLAPS && tile + tiles.stride < tiles.end) {
      last_results.hold(sums, row, work.col, work.steps, warp);
    } else {
      epilogue.store(sums, p.maps.out, row, work.col);
    }
  }
  ptx::tma_store_wait<0>();  // the boxes are gone once the block ends
}

// A thin product's block has one tile, or a part of one's k. So few results need no TMA.
__device__ __forceinline__ void consume(Storage<true>& shared, const Params& p, int warp) {
  const WorkTile work = Scheduler::work_for(p.problem, Scheduler(p.problem.order.count()).first);
  State state(shared.ring);
  Sums sums[BLOCK_N / 8] = {};
  multiply_tile(sums, state, work.steps, warp, [] {});

  const auto store = [&](auto& results, int first_col) {
    const int row = work.row + 16 * warp, col = work.col + first_col;
    scale_and_add<Output>(results, p.gemm, row, col);
    store_from_registers(results, p.gemm.out, p.gemm.m, p.gemm.n, row, col);
  };
  if constexpr (SPLIT_K == 1) {
    store(sums, 0);
  } else {
    shared.claim_partials().add_up(sums, shared.partials_received, warp, store);
  }
}

__global__ void __launch_bounds__(Roles::THREADS, RESIDENT)
    gemm_persistent(const __grid_constant__ Params p) {
  static_assert(STAGES >= 2, "a consumer holds two slots at a time");
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  start_pipeline<Roles>(shared.ring, p.maps, warp);
#if SPLIT_K > 1
  // The blocks meet now, while the previous kernel still runs, so that each can send its sums as
  // soon as it has them.
  if (warp == 2 && ptx::elect_one()) ptx::mbarrier_init(shared.partials_received, 1);
  ptx::cluster_meet();
  if (warp == 2 && ptx::elect_one()) Partials::expect(shared.partials_received);
#endif
  if (p.prefetched_steps && warp == 1 && ptx::elect_one()) prefetch(p);

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    if (warp == Roles::CONSUMER_WARPS && ptx::elect_one()) produce(State(shared.ring), p);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    ptx::wait_for_previous_kernel();
    if (!THIN || !p.triggers_late) ptx::let_next_kernel_start();
    consume(shared, p, warp);
  }
}

inline bool describe(TensorMaps& maps, const GemmParams& gemm) {
  const auto& [a, b, c, out, m, n, k, alpha, beta] = gemm;
  maps.has_operands = k > 0;
  maps.has_out = TMA_STORE && !THIN && suits_tma(out, n);
  return TileA::describe(maps.a, a.data, a.row_stride, a.col_stride, m, k) &&
         TileB::describe(maps.b, b.data, b.col_stride, b.row_stride, n, k) &&
         (!maps.has_out || Box<Output>::describe(maps.out, out.data, out.row_stride, m, n));
}

// A thin product's blocks fit beside the previous one's. If they start only as that runs out of
// loads, their prefetches keep the memory busy from one kernel to the next. That saves half a
// microsecond. But late blocks are spread less evenly, which costs a long product more, and
// above all one with more blocks than multiprocessors.
inline void plan_early_start(Params& p, int multiprocessors) {
  constexpr int BRIDGING_BYTES = 9 << 19;
  const bool is_crowded = p.problem.order.count() * Scheduler::CLUSTER_BLOCKS > multiprocessors;
  const int late_bytes = is_crowded ? 24 << 20 : 32 << 20;
  const int64_t step_bytes = (int64_t(p.gemm.m) + p.gemm.n) * BLOCK_K * sizeof(Element);
  const int steps = p.problem.steps;
  if (!THIN || steps <= SMALL_BYTES / step_bytes) {
    p.prefetched_steps = steps_to_prefetch(step_bytes, steps);
  } else if (steps <= late_bytes / step_bytes) {
    p.prefetched_steps = ceil_div(BRIDGING_BYTES / step_bytes + 1, SPLIT_K);
    p.triggers_late = true;
  }
}

EXPORT int launch(const GemmParams* given, cudaStream_t stream) {
  const GemmParams gemm = SWAP ? transposed(*given) : *given;
  const auto& [a, b, c, out, m, n, k, alpha, beta] = gemm;
  Params p = {.gemm = gemm, .problem = {Scheduler::Order::covering(m, n), m, ceil_div(k, BLOCK_K)}};
  if (!describe(p.maps, gemm)) return cudaErrorInvalidValue;
  if (beta == 0 || c.data != out.data) {  // or overlapping tiles would add to `out` twice
    p.problem.last = {last_start(m, BLOCK_M, TileA::ALIGNMENT),
                      last_start(n, BLOCK_N, TileB::ALIGNMENT)};
  }
  const int multiprocessors = count_multiprocessors();
  if (EARLY_LAUNCH) plan_early_start(p, multiprocessors);

  const int tiles = p.problem.order.count(), resident = multiprocessors * RESIDENT;
  const int clusters = PERSISTENT && !THIN ? Scheduler::count_workers(tiles, resident) : tiles;
  return launch_clusters<Shared>(gemm_persistent, clusters, Scheduler::CLUSTER_BLOCKS,
                                 Roles::THREADS, EARLY_LAUNCH, stream, p);
}
