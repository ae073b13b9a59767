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
// Tunables: BLOCK_M, BLOCK_N, STAGES, MULTICAST, SPLIT_K, SWAP, BAND (tile_order.cuh), and the
// switches PERSISTENT, TMA_STORE and EARLY_LAUNCH.
// Shared memory: 192 KB for four stages of 128x256x64, and 32 KB for results on their way out.
// Registers: 232 per consumer thread, of which 128 are sums, and 40 per producer thread.
#include "../hopper/cluster_launch.cuh"
#include "../hopper/ring.cuh"
#include "operand_tile.cuh"
#include "params.cuh"
#include "partial_sums.cuh"
#include "send_sums.cuh"
#include "tile_order.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;  // warpgroups; the producer comes after them
constexpr int CONSUMER_WARPS = 4 * CONSUMERS, CONSUMER_THREADS = CONSUMERS * WARPGROUP_SIZE;
constexpr int CLUSTER_SIZE = MULTICAST * SPLIT_K;
constexpr bool THIN = SWAP || SPLIT_K > 1 || BLOCK_N < 64;  // then a block has only one tile

// One thread could do the producing. A whole warpgroup of them has registers to give away.
constexpr bool MOVES_REGISTERS = CONSUMERS > 1 && BLOCK_N > 128;
constexpr int THREADS = CONSUMER_THREADS + (MOVES_REGISTERS ? WARPGROUP_SIZE : WARP_SIZE);
constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32;
constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : 160;

// From here on, a and b are the operands after any swap.
using TileA = OperandTile<BLOCK_M, SWAP ? B_K_MAJOR : A_K_MAJOR>;
using TileB = OperandTile<BLOCK_N, SWAP ? A_K_MAJOR : B_K_MAJOR, MULTICAST>;
using Order = TileOrder<MULTICAST * BLOCK_M, BLOCK_N, BAND>;
using Partials = PartialSums<SWAP ? BLOCK_N : BLOCK_M, SWAP ? BLOCK_M : BLOCK_N, SWAP>;

struct Slot {
  TileA a;
  TileB b;
};
using SlotRing = Ring<Slot, STAGES, MULTICAST>;
using SlotCursor = Cursor<Slot, STAGES, MULTICAST>;

// With a short ring two blocks share a multiprocessor, each with 1 KB that CUDA keeps for itself.
constexpr int HALF_SHARED_BYTES = (MAX_SHARED_BYTES - 1024) / 2;
constexpr int RING_BYTES = sizeof(SlotRing);
constexpr int LEAST_BYTES = RING_BYTES + (THIN ? 0 : CONSUMER_WARPS * sizeof(Box<Output>));
constexpr int RESIDENT = !MOVES_REGISTERS && LEAST_BYTES <= HALF_SHARED_BYTES ? 2 : 1;
constexpr int SPARE_BYTES = (RESIDENT == 2 ? HALF_SHARED_BYTES : MAX_SHARED_BYTES) - RING_BYTES;

template <bool IS_THIN>
struct Layout {
  SlotRing ring;
  Outbox<Output, boxes_within<Output>(SPARE_BYTES / CONSUMER_WARPS, BLOCK_N)>
      outboxes[CONSUMER_WARPS];
};

template <>
struct Layout<true> {
  SlotRing ring;  // its slots end up holding the Partials
};
using Shared = Layout<THIN>;

struct Params {
  CUtensorMap a, b, out;
  GemmParams gemm;
  Order order;
  Corner last;  // no tile starts beyond this
  int prefetched_steps;
  bool has_out_map;
};

// This block's share of the work: which tiles, and which steps of k in each.
struct Share {
  int first_tile, tile_stride, row_in_cluster, first_step, end_step;

  __device__ __forceinline__ explicit Share(int k) {
    const unsigned rank = blockIdx.x % CLUSTER_SIZE, part = rank / MULTICAST;
    const unsigned steps = ceil_div(k, BLOCK_K);
    first_tile = blockIdx.x / CLUSTER_SIZE;
    tile_stride = gridDim.x / CLUSTER_SIZE;
    row_in_cluster = rank % MULTICAST * BLOCK_M;
    first_step = steps * part / SPLIT_K;
    end_step = steps * (part + 1) / SPLIT_K;
  }

  __device__ __forceinline__ Corner corner_of(const Params& p, int tile) const {
    const Corner cluster = p.order[tile];
    return {min(cluster.row + row_in_cluster, p.last.row), min(cluster.col, p.last.col)};
  }
};

// Larger operands keep the memory busy by themselves, and hints would only get in their way.
constexpr int MOST_BYTES_TO_PREFETCH = 6 * 1024 * 1024, PREFETCHED_STEPS = 16;

// While the previous kernel finishes, the first steps' tiles can already come as far as L2. The
// blocks that will want the same tiles take turns, so that each is asked for once.
__device__ __forceinline__ void prefetch(const Params& p, const Share& share) {
  const Corner corner = share.corner_of(p, share.first_tile), place = p.order[share.first_tile];
  const int down = place.row / (MULTICAST * BLOCK_M), across = place.col / BLOCK_N;
  const int end_step = min(share.end_step, share.first_step + p.prefetched_steps);
#pragma unroll 1
  for (int step = share.first_step + across; step < end_step; step += p.order.across) {
    TileA::prefetch(p.a, corner.row, step * BLOCK_K);
  }
#pragma unroll 1
  for (int step = share.first_step + down; step < end_step; step += p.order.down) {
    TileB::prefetch(p.b, corner.col, step * BLOCK_K);
  }
}

__device__ __forceinline__ void produce(SlotCursor place, const Params& p, const Share& share) {
  for (int tile = share.first_tile; tile < p.order.count(); tile += share.tile_stride) {
    const Corner corner = share.corner_of(p, tile);
#pragma unroll 1
    for (int step = share.first_step; step < share.end_step; ++step, place.advance()) {
      Slot& slot = place.claim();
      Mbarrier& full = place.expect();
      slot.a.start_load(p.a, corner.row, step * BLOCK_K, full);
      slot.b.start_load(p.b, corner.col, step * BLOCK_K, full);
    }
  }
  place.drain();
}

// A step's wgmmas are issued before the previous step's are awaited, so there is never a gap.
__device__ __forceinline__ void multiply_tile(Sums (&sums)[BLOCK_N / 8], SlotCursor& place,
                                              int steps, int warp) {
  if (steps == 0) return;
  ptx::wgmma_fence(sums);  // or the compiler may set them to zero in the midst of the pipeline
  SlotCursor previous = place;
  const int row = warp / 4 * WARPGROUP_M;
  Operands operands(place.slot->a, row, place.slot->b);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    place.await();
    start_multiplying(sums, operands);
    ptx::wgmma_wait<1>(sums);
    if (step > 0) previous.release();
    previous = place;
    place.advance();
    operands = Operands(place.slot->a, row, place.slot->b);  // early, so that no wgmma waits for it
  }
  ptx::wgmma_wait<0>(sums);
  previous.release();
}

template <bool IS_THIN>
__device__ __forceinline__ void consume(Layout<IS_THIN>& shared, const Params& p,
                                        const Share& share, int warp) {
  SlotCursor place(shared.ring);
  for (int tile = share.first_tile; tile < p.order.count(); tile += share.tile_stride) {
    const Corner corner = share.corner_of(p, tile);
    Sums sums[BLOCK_N / 8] = {};
    multiply_tile(sums, place, share.end_step - share.first_step, warp);

    if constexpr (IS_THIN) {
      static_assert(!IS_THIN || sizeof(Partials) <= sizeof shared.ring.slots, "too few STAGES");
      Partials& partials = reinterpret_cast<Partials&>(shared.ring.slots);
      ptx::named_barrier_sync(1, CONSUMER_THREADS);  // all have finished with the ring
      partials.deposit(sums, 16 * warp);
      partials.add_up<CONSUMER_THREADS, SPLIT_K, MULTICAST>(p.gemm, SWAP ? corner.col : corner.row,
                                                            SWAP ? corner.row : corner.col);
      return;
    } else {
      const CUtensorMap* map = p.has_out_map ? &p.out : nullptr;
      send_sums(shared.outboxes[warp], sums, p.gemm, map, corner.row + 16 * warp, corner.col);
    }
  }
  ptx::tma_store_wait<0>();  // the boxes are gone once the block ends
}

__global__ void __launch_bounds__(THREADS, RESIDENT)
    gemm_persistent(const __grid_constant__ Params p) {
  static_assert(STAGES >= 2, "a consumer holds two slots at a time");
  Shared& shared = tma_shared_memory<Shared>();
  const Share share(p.gemm.k);
  const int warp = warp_index();

  if (warp == 0 && ptx::elect_one()) shared.ring.init(CONSUMER_WARPS);
  if (warp == 1 && ptx::elect_one() && p.has_out_map) ptx::tma_prefetch_map(p.out);
  if (warp == CONSUMER_WARPS && ptx::elect_one() && p.gemm.k > 0) {
    ptx::tma_prefetch_map(p.a);
    ptx::tma_prefetch_map(p.b);
  }
  MULTICAST > 1 ? ptx::cluster_meet() : __syncthreads();
  if (p.prefetched_steps && warp == 1 && ptx::elect_one()) prefetch(p, share);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();

  if (warp >= CONSUMER_WARPS) {
    if constexpr (MOVES_REGISTERS) ptx::give_up_registers<PRODUCER_REGISTERS>();
    if (warp == CONSUMER_WARPS && ptx::elect_one()) produce(SlotCursor(shared.ring), p, share);
  } else {
    if constexpr (MOVES_REGISTERS) ptx::claim_registers<CONSUMER_REGISTERS>();
    consume(shared, p, share, warp);
  }
}

EXPORT int launch(const GemmParams* gemm, cudaStream_t stream) {
  const auto& [a, b, c, out, m, n, k, alpha, beta] = *gemm;
  const int rows = SWAP ? n : m, cols = SWAP ? m : n;
  Params p = {.gemm = *gemm, .order = Order::covering(rows, cols), .last = {INT32_MAX, INT32_MAX}};
  if (beta == 0 || c.data != out.data) {  // or overlapping tiles would add to `out` twice
    p.last = {last_start(rows, BLOCK_M, TileA::ALIGNMENT),
              last_start(cols, BLOCK_N, TileB::ALIGNMENT)};
  }
  const bool is_small = (int64_t(m) + n) * k * sizeof(Element) <= MOST_BYTES_TO_PREFETCH;
  p.prefetched_steps = EARLY_LAUNCH && is_small ? PREFETCHED_STEPS : 0;
  p.has_out_map = TMA_STORE && !THIN && suits_tma(*gemm);
  const bool described = SWAP ? TileA::describe(p.a, b.data, b.col_stride, b.row_stride, n, k) &&
                                    TileB::describe(p.b, a.data, a.row_stride, a.col_stride, m, k)
                              : TileA::describe(p.a, a.data, a.row_stride, a.col_stride, m, k) &&
                                    TileB::describe(p.b, b.data, b.col_stride, b.row_stride, n, k);
  if (!described ||
      (p.has_out_map && !Box<Output>::describe(p.out, out.data, out.row_stride, m, n))) {
    return cudaErrorInvalidValue;
  }

  const int at_once = max(count_multiprocessors() * RESIDENT / CLUSTER_SIZE, 1);
  const int tiles = p.order.count();
  const int clusters = PERSISTENT && !THIN ? fewest_workers(tiles, at_once) : tiles;
  return launch_clusters<Shared>(gemm_persistent, clusters, CLUSTER_SIZE, THREADS, EARLY_LAUNCH,
                                 stream, p);
}
