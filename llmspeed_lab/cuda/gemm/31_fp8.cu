// gemm/fp8: e4m3 values, with a scale for every 1x128 of a and every 128x128 of b.
//
// Two things stop the sums from staying in the tensor cores, as gemm/int8's do. The scales change
// every 128 values of k, and FP8's accumulator keeps only 14 bits. One cure serves for both: each
// step's sums start from zero, and are then scaled and added to the totals on CUDA cores.
//
// Tunables: BLOCK_M, BLOCK_N, STAGES, MULTICAST, BAND, and TRICKLE (deferred_epilogue.cuh).
// B_BLOCK is how many rows of b share a scale: 128 or 1.
// Shared memory: 147 KB for three stages of 128x256x128 with their scales, and 64 KB for results.
// Registers: 232 per consumer thread, of which 128 are totals and 64 one step's sums.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     31_fp8.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=bf16 -DB_BLOCK=128 \
     -DBLOCK_M=128 -DBLOCK_N=256 -DSTAGES=3 -DMULTICAST=2 -DBAND=8 -DTRICKLE=1
*/
#include "../eight_bit/block_scales.cuh"
#include "../eight_bit/byte_maps.cuh"
#include "../eight_bit/byte_ptx.cuh"
#include "deferred_epilogue.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;
using Roles = WarpRoles<CONSUMERS, (CONSUMERS > 1 && BLOCK_N > 128), 4>;  // 4 producer warps
using Scheduler = TileScheduler<BLOCK_M, BLOCK_N, MULTICAST, BAND>;

using TileA = OperandTile<BLOCK_M, true>;
using TileB = OperandTile<BLOCK_N, true, MULTICAST>;
using Slot = ScaledSlot<TilePair<TileA, TileB>, BLOCK_M, BLOCK_N, B_BLOCK>;
using State = PipelineState<Slot, STAGES, MULTICAST>;
constexpr int STEP_PAIRS = TileA::DEPTH;  // so a step is 128 values of k

// A tile's sums are held twice: the totals, and one step's. To fit, a step goes a part at a time.
constexpr int PART_N = BLOCK_N < 128 ? BLOCK_N : 128, PARTS = BLOCK_N / PART_N;

using Shared = SharedStorage<Ring<Slot, STAGES, MULTICAST>, Roles, Output, BLOCK_N>;
using Epilogue = DeferredEpilogue<Shared::Epilogue, BLOCK_N, Roles::CONSUMER_WARPS, TRICKLE>;

struct Params {
  TensorMaps maps;
  ScaledProduct scaled;
  Scheduler::Problem problem;
};

// The scales may have any strides, so a warp fetches those itself, while TMA brings the tiles. As
// that makes it wait, each of the four producer warps looks after slots of its own.
__device__ __forceinline__ bool looks_after(int producer, const State& state) {
  return state.slots_left % Roles::PRODUCER_WARPS == producer;
}

__device__ __forceinline__ void produce(State state, const Params& p, int producer) {
  const auto& [product, a_scales, b_scales] = p.scaled;
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
    const int first_b = work.col / B_BLOCK, end_b = ceil_div(product.n, B_BLOCK);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, state.advance()) {
      if (!looks_after(producer, state)) continue;
      const ScaleColumn<BLOCK_M> of_a(a_scales, work.a_row, product.a.rows, step);
      const ScaleColumn<Slot::B_SCALES> of_b(b_scales, first_b, end_b, step);
      Slot& slot = state.producer_acquire();
      if (ptx::elect_one()) slot.tiles.start_loads(p.maps, work, step, state.barriers->full);
      state.wait_for_readers(Roles::CONSUMER_THREADS);
      of_a.store(slot.a_scales);
      of_b.store(slot.b_scales);
      state.producer_expect(sizeof slot.tiles / WARP_SIZE);  // not full before every lane is here
    }
  }
  // No block ends while another may yet arrive at its barriers, nor with a named one half full.
  for (int i = 0; i < STAGES; ++i, state.advance()) {
    if (!looks_after(producer, state)) continue;
    state.producer_acquire();
    state.wait_for_readers(Roles::CONSUMER_THREADS);
  }
}

// Starts partial = one step of a @ b, unscaled: four wgmmas, of which the first overwrites.
__device__ __forceinline__ void start_step(Sums (&partial)[PART_N / 8], uint64_t a, uint64_t b) {
  ptx::wgmma_fence(partial);
  ptx::wgmma_e4m3<false>(partial, a, b);
#pragma unroll
  for (int pairs = 16; pairs < STEP_PAIRS; pairs += 16) {
    ptx::wgmma_e4m3(partial, TileA::moved(a, pairs), TileB::moved(b, pairs));
  }
  ptx::wgmma_commit();
}

// While one warpgroup promotes, the other has the tensor cores. Whatever the next step needs is
// prefetched while this one's last wgmma runs.
__device__ __forceinline__ void multiply_tile(Sums (&totals)[BLOCK_N / 8], State& state, int steps,
                                              int warp, Epilogue& epilogue) {
  constexpr int LAST_PART = PARTS - 1;
  if (steps == 0) return;
  RowScales<PARTS> scales(state.consumer_wait(), warp);
  auto operands = state.slot->tiles.descriptors(warp);
#pragma unroll 1
  while (steps-- > 0) {
    const State current = state;
#pragma unroll
    for (int part = 0; part <= LAST_PART; ++part) {
      Sums partial[PART_N / 8];
      const uint32_t to_part = TileB::Tile::distance_to(part * PART_N, 0);
      start_step(partial, operands.a, moved_by(operands.b, to_part));
      const float of_rows[] = {scales.of_part[part][0], scales.of_part[part][1]};
      if (part == 0) epilogue.step();  // stores a box of the previous tile
      if (part == LAST_PART) {
        state.advance();
        operands = state.slot->tiles.descriptors(warp);
        if (steps > 0) scales = RowScales<PARTS>(state.consumer_wait(), warp);
      }
      ptx::wgmma_wait<0>(partial);
      if (part == LAST_PART) current.consumer_release();
      Sums* own_totals = &totals[part * PART_N / 8];
      if constexpr (B_BLOCK == 1) {
        add_scaled(own_totals, partial, of_rows, current.slot->b_scales + part * PART_N);
      } else {
        add_scaled(own_totals, partial, of_rows);
      }
      ptx::pin(totals);  // or the next part might start first, and need registers of its own
    }
    current.finish_reading(Roles::CONSUMER_THREADS);
  }
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  const Product& product = p.scaled.product;
  State state(shared.ring);
  Epilogue epilogue(shared.epilogues[warp], p.maps, warp);
  const Scheduler tiles(p.problem.order.count());
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = Scheduler::work_for(p.problem, tile);
    Sums totals[BLOCK_N / 8] = {};
    multiply_tile(totals, state, work.steps, warp, epilogue);
    epilogue.store(totals, product.out_matrix(), product.n, work);
  }
  epilogue.finish();
}

__global__ void __launch_bounds__(Roles::THREADS, 1) gemm_fp8(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  start_pipeline<Roles>(shared.ring, p.maps, warp, WARP_SIZE);  // a whole warp fills a slot
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    produce(State(shared.ring), p, warp - Roles::CONSUMER_WARPS);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    consume(shared, p, warp);
  }
}

EXPORT int launch(const ScaledProduct* scaled, cudaStream_t stream) {
  const Product& product = scaled->product;
  Params p = {.scaled = *scaled,
              .problem = {Scheduler::Order::covering(product.m, product.n), product.m,
                          ceil_div(product.a.row_pairs, STEP_PAIRS)}};
  p.problem.last.row = last_start(product.m, BLOCK_M, 1);
  if (!describe<TileA, TileB>(p.maps, product, product.m)) return cudaErrorInvalidValue;
  const int clusters = Scheduler::count_workers(p.problem.order.count(), count_multiprocessors());
  return launch_clusters<Shared>(gemm_fp8, clusters, MULTICAST, Roles::THREADS, true, stream, p);
}
