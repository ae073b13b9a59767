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
// switches PERSISTENT, TMA_STORE and EARLY_LAUNCH.
// Shared memory: 192 KB for four stages of 128x256x64, and 32 KB for results on their way out.
// Registers: 232 per consumer thread, of which 128 are sums, and 40 per producer thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     17_persistent.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=fp16 \
     -DA_K_MAJOR=1 -DB_K_MAJOR=0 -DBLOCK_M=128 -DBLOCK_N=256 -DSTAGES=4 -DMULTICAST=2 -DSPLIT_K=1 \
     -DSWAP=0 -DBAND=8 -DPERSISTENT=1 -DTMA_STORE=1 -DEARLY_LAUNCH=1
*/
#include "linear_combination.cuh"
#include "params.cuh"
#include "partial_sums.cuh"
#include "persistent.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;
using Roles = WarpRoles<CONSUMERS, (CONSUMERS > 1 && BLOCK_N > 128)>;
using Scheduler = TileScheduler<BLOCK_M, BLOCK_N, MULTICAST, BAND, SPLIT_K>;
constexpr bool THIN = SWAP || SPLIT_K > 1 || BLOCK_N < 64;  // then a block has only one tile

// From here on, a and b are the operands after any swap.
using TileA = OperandTile<BLOCK_M, SWAP ? B_K_MAJOR : A_K_MAJOR>;
using TileB = OperandTile<BLOCK_N, SWAP ? A_K_MAJOR : B_K_MAJOR, MULTICAST>;
using Partials = PartialSums<SWAP ? BLOCK_N : BLOCK_M, SWAP ? BLOCK_M : BLOCK_N, SWAP>;
constexpr int BLOCK_K = TileA::DEPTH;

using Slot = TilePair<TileA, TileB>;
using SlotRing = Ring<Slot, STAGES, MULTICAST>;
using State = PipelineState<Slot, STAGES, MULTICAST>;

// With a short ring two blocks share a multiprocessor, each with 1 KB that CUDA keeps for itself.
constexpr int HALF_SHARED_BYTES = (MAX_SHARED_BYTES - 1024) / 2;
constexpr int LEAST_BYTES =
    sizeof(SlotRing) + (THIN ? 0 : Roles::CONSUMER_WARPS * sizeof(Box<Output>));
constexpr int RESIDENT = !Roles::MOVES_REGISTERS && LEAST_BYTES <= HALF_SHARED_BYTES ? 2 : 1;

template <bool IS_THIN>
struct Storage : SharedStorage<SlotRing, Roles, Output, BLOCK_N,
                               RESIDENT == 2 ? HALF_SHARED_BYTES : MAX_SHARED_BYTES> {};

template <>
struct Storage<true> {
  SlotRing ring;  // its slots end up holding the Partials
};
using Shared = Storage<THIN>;

struct Params {
  TensorMaps maps;
  GemmParams gemm;
  Scheduler::Problem problem;
  int prefetched_steps;
};

// Larger operands keep the memory busy by themselves, and hints would only get in their way.
constexpr int MOST_BYTES_TO_PREFETCH = 6 * 1024 * 1024, PREFETCHED_STEPS = 16;

// While the previous kernel finishes, the first steps' tiles can already come as far as L2. The
// blocks that will want the same tiles take turns, so that each is asked for once.
__device__ __forceinline__ void prefetch(const Params& p) {
  const Scheduler::Order& order = p.problem.order;
  const int tile = Scheduler(order.count()).first;
  const WorkTile work = Scheduler::work_for(p.problem, tile);
  const int down = order[tile].row / (MULTICAST * BLOCK_M), across = order[tile].col / BLOCK_N;
  const int end_step = work.first_step + min(work.steps, p.prefetched_steps);
#pragma unroll 1
  for (int step = work.first_step + across; step < end_step; step += order.across) {
    TileA::prefetch(p.maps.a, work.a_row, step * BLOCK_K);
  }
#pragma unroll 1
  for (int step = work.first_step + down; step < end_step; step += order.down) {
    TileB::prefetch(p.maps.b, work.b_row, step * BLOCK_K);
  }
}

__device__ __forceinline__ void produce(State state, const Params& p) {
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
#pragma unroll 1
    for (int step = work.first_step; step < work.first_step + work.steps; ++step, state.advance()) {
      Slot& slot = state.producer_acquire();
      Mbarrier& full = state.producer_expect();
      slot.start_loads(p.maps, work, step, full);
    }
  }
  state.producer_tail();
}

// A step's wgmmas are issued before the previous step's are awaited, so there is no bubble.
__device__ __forceinline__ void multiply_tile(Sums (&sums)[BLOCK_N / 8], State& state, int steps,
                                              int warp) {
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
    previous = state;
    state.advance();
    operands = state.slot->descriptors(warp);  // early, so that no wgmma waits for it
  }
  ptx::wgmma_wait<0>(sums);
  previous.consumer_release();
}

template <bool IS_THIN>
__device__ __forceinline__ void consume(Storage<IS_THIN>& shared, const Params& p, int warp) {
  const GemmParams& gemm = p.gemm;
  State state(shared.ring);
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
    Sums sums[BLOCK_N / 8] = {};
    multiply_tile(sums, state, work.steps, warp);

    if constexpr (IS_THIN) {
      static_assert(!IS_THIN || sizeof(Partials) <= sizeof shared.ring.slots, "too few STAGES");
      Partials& partials = reinterpret_cast<Partials&>(shared.ring.slots);
      ptx::named_barrier_sync(1, Roles::CONSUMER_THREADS);  // all have finished with the ring
      partials.deposit(sums, 16 * warp);
      partials.add_up<Roles::CONSUMER_THREADS, SPLIT_K, MULTICAST>(gemm, SWAP ? work.col : work.row,
                                                                   SWAP ? work.row : work.col);
      return;
    } else if (const int row = work.row + 16 * warp; row < gemm.m) {
      scale_and_add<Output>(sums, gemm, row, work.col);
      auto& epilogue = shared.epilogues[warp];
      if (p.maps.has_out) {
        epilogue.store(sums, p.maps.out, row, work.col);
      } else {
        epilogue.store_direct(sums, gemm.out, gemm.m, gemm.n, row, work.col);
      }
    }
  }
  ptx::tma_store_wait<0>();  // the boxes are gone once the block ends
}

__global__ void __launch_bounds__(Roles::THREADS, RESIDENT)
    gemm_persistent(const __grid_constant__ Params p) {
  static_assert(STAGES >= 2, "a consumer holds two slots at a time");
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  start_pipeline<Roles>(shared.ring, p.maps, warp);
  if (p.prefetched_steps && warp == 1 && ptx::elect_one()) prefetch(p);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    if (warp == Roles::CONSUMER_WARPS && ptx::elect_one()) produce(State(shared.ring), p);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    consume(shared, p, warp);
  }
}

inline bool describe(TensorMaps& maps, const GemmParams& gemm) {
  const auto& [a, b, c, out, m, n, k, alpha, beta] = gemm;
  maps.has_operands = k > 0;
  maps.has_out = TMA_STORE && !THIN && suits_tma(out, n);
  return (SWAP ? TileA::describe(maps.a, b.data, b.col_stride, b.row_stride, n, k) &&
                     TileB::describe(maps.b, a.data, a.row_stride, a.col_stride, m, k)
               : TileA::describe(maps.a, a.data, a.row_stride, a.col_stride, m, k) &&
                     TileB::describe(maps.b, b.data, b.col_stride, b.row_stride, n, k)) &&
         (!maps.has_out || Box<Output>::describe(maps.out, out.data, out.row_stride, m, n));
}

EXPORT int launch(const GemmParams* gemm, cudaStream_t stream) {
  const auto& [a, b, c, out, m, n, k, alpha, beta] = *gemm;
  const int rows = SWAP ? n : m, cols = SWAP ? m : n;
  Params p = {.gemm = *gemm,
              .problem = {Scheduler::Order::covering(rows, cols), rows, ceil_div(k, BLOCK_K)}};
  if (!describe(p.maps, *gemm)) return cudaErrorInvalidValue;
  if (beta == 0 || c.data != out.data) {  // or overlapping tiles would add to `out` twice
    p.problem.last = {last_start(rows, BLOCK_M, TileA::ALIGNMENT),
                      last_start(cols, BLOCK_N, TileB::ALIGNMENT)};
  }
  const bool is_small = (int64_t(m) + n) * k * sizeof(Element) <= MOST_BYTES_TO_PREFETCH;
  p.prefetched_steps = EARLY_LAUNCH && is_small ? PREFETCHED_STEPS : 0;

  const int tiles = p.problem.order.count(), resident = count_multiprocessors() * RESIDENT;
  const int clusters = PERSISTENT && !THIN ? Scheduler::count_workers(tiles, resident) : tiles;
  return launch_clusters<Shared>(gemm_persistent, clusters, Scheduler::CLUSTER_BLOCKS,
                                 Roles::THREADS, EARLY_LAUNCH, stream, p);
}
