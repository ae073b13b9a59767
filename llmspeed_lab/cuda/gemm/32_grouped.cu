// gemm/grouped: the products of all the experts, in one launch.
//
// A persistent block does not mind whose tile it takes next. So this is gemm/fp8 with another way
// to turn a tile's number into work. Each block reads the groups' sizes itself, and the host need
// never learn them.
//
// There is one tensor map for each whole operand, and a group is only a place in it: no map is
// rewritten, so none can change under a load that is using it.
//
// GROUPS_ALONG_K is 0 where the groups share out the rows of a, each with a matrix b of its own,
// and 1 where they share out k, each with an output of its own.
// Tunables, shared memory and registers: as in gemm/fp8, and up to 4 KB for the groups' starts.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     32_grouped.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DOUTPUT=bf16 -DB_BLOCK=128 \
     -DGROUPS_ALONG_K=0 -DBLOCK_M=128 -DBLOCK_N=256 -DSTAGES=3 -DMULTICAST=1 -DBAND=8 -DTRICKLE=1
*/
#include "../eight_bit/block_scales.cuh"
#include "../eight_bit/byte_maps.cuh"
#include "../eight_bit/byte_ptx.cuh"
#include "../eight_bit/groups.cuh"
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

// families/gemm/eight_bit/grouped.py packs the same fields.
struct GroupedParams {
  ScaledProduct scaled;  // b holds the groups' matrices one below the other, or else out does
  const float* c;        // laid out like out, and added to it; may be null
  GroupSizes sizes;
};

struct Params {
  TensorMaps maps;
  GroupedParams call;
  Scheduler::Order order;  // of the first m rows
};

struct GroupWork {
  WorkTile work;
  int b_scale_row;
};

// Groups of rows. A tile starts where its group does, on any row, and what it computes past the
// group's end is dropped. The rows that no group covers are one more group, which takes no steps.
struct RowGroups {
  Starts rows, tiles;

  __device__ __forceinline__ void plan(const Params& p) {
    const GroupSizes& sizes = p.call.sizes;
    const int m = p.call.scaled.product.m, count = sizes.count;
    rows.add_up(count + 1, m, [&](int group) { return group < count ? sizes[group] : m; });
    tiles.add_up(count + 1, 1 << 30, [&](int group) { return order_of(p, group).count(); });
  }

  __device__ __forceinline__ Scheduler::Order order_of(const Params& p, int group) const {
    return {unsigned(ceil_div(rows.length(group), MULTICAST * BLOCK_M)), p.order.across};
  }

  __device__ __forceinline__ int count_tiles(const Params& p) const {
    return tiles[p.call.sizes.count + 1];
  }

  __device__ __forceinline__ GroupWork work_for(const Params& p, int tile) const {
    const Product& product = p.call.scaled.product;
    const int group = tiles.find(tile, p.call.sizes.count);
    const TileCoord corner = Scheduler::own_coord(order_of(p, group), tile - tiles[group]);
    const int row = rows[group] + corner.row, b_row = group * product.n + corner.col;
    const int steps = group < p.call.sizes.count ? ceil_div(product.a.row_pairs, STEP_PAIRS) : 0;
    return {{row, b_row, 0, steps, row, corner.col, rows[group + 1]},
            group * ceil_div(product.n, B_BLOCK)};
  }
};

// Groups of whole steps of k. All have the same tiles, and an empty one's are just c, or zero.
struct DepthGroups {
  Starts steps;

  __device__ __forceinline__ void plan(const Params& p) {
    const GroupSizes& sizes = p.call.sizes;
    steps.add_up(sizes.count, p.call.scaled.product.a.row_pairs / STEP_PAIRS,
                 [&](int group) { return sizes[group] / (2 * STEP_PAIRS); });
  }

  __device__ __forceinline__ int count_tiles(const Params& p) const {
    return p.call.sizes.count * p.order.count();
  }

  __device__ __forceinline__ GroupWork work_for(const Params& p, int tile) const {
    const int group = tile / p.order.count(), m = p.call.scaled.product.m;
    const auto [row, col] = Scheduler::own_coord(p.order, tile % p.order.count());
    return {{row, col, steps[group], steps.length(group), group * m + row, col, (group + 1) * m},
            0};
  }
};

#if GROUPS_ALONG_K
using Groups = DepthGroups;
#else
using Groups = RowGroups;
#endif

constexpr int GROUPS_BYTES = ceil_div(sizeof(Groups), 1024) * 1024;

struct Shared : SharedStorage<Ring<Slot, STAGES, MULTICAST>, Roles, Output, BLOCK_N,
                              MAX_SHARED_BYTES - GROUPS_BYTES> {
  Groups groups;
};
using Epilogue = DeferredEpilogue<Shared::Epilogue, BLOCK_N, Roles::CONSUMER_WARPS, TRICKLE>;

// The host does not know the groups' sizes, so it launches a block for every multiprocessor, and
// cannot pick tiles that fill the last wave. If that wave would leave half of the blocks idle, two
// of them share each of its tiles. Otherwise the blocks that are not needed take none.
struct GroupScheduler : Scheduler {
  bool ends_in_half = false;

  __device__ __forceinline__ explicit GroupScheduler(int tiles) : Scheduler(tiles) {
    const int left_over = tiles % stride;
    if (PARTS == 2 && 2 * left_over <= stride) {
      end = tiles - left_over;
      ends_in_half = first < 2 * left_over;
    } else {
      stride = fewest_workers(tiles, stride);
      if (first >= stride) end = 0;
    }
  }

  // Half a tile is loaded like a whole one that starts at its first column.
  __device__ __forceinline__ GroupWork half(const Groups& groups, const Params& p) const {
    GroupWork found = groups.work_for(p, end + first / 2);
    found.work.col += first % 2 * PART_N;
    found.work.b_row += first % 2 * PART_N;
    return found;
  }
};

// From here to multiply_tile() it is gemm/fp8, but for where a tile's steps and scales begin.
__device__ __forceinline__ bool looks_after(int producer, const State& state) {
  return state.slots_left % Roles::PRODUCER_WARPS == producer;
}

__device__ __forceinline__ void produce_tile(State& state, const Params& p, const GroupWork& found,
                                             int producer) {
  const auto& [product, a_scales, b_scales] = p.call.scaled;
  const auto& [work, b_scale_row] = found;
  const int first_b = b_scale_row + work.col / B_BLOCK;
  const int end_b = b_scale_row + ceil_div(product.n, B_BLOCK);
#pragma unroll 1
  for (int step = work.first_step; step < work.first_step + work.steps; ++step, state.advance()) {
    if (!looks_after(producer, state)) continue;
    const ScaleColumn<BLOCK_M> of_a(a_scales, work.a_row, product.a.rows, step);
    const ScaleColumn<Slot::B_SCALES> of_b(b_scales, first_b, end_b, step);
    Slot& slot = state.producer_acquire();
    if (ptx::elect_one()) slot.tiles.start_loads(p.maps, work, step, state.barriers->full);
    state.wait_for_readers(Roles::CONSUMER_THREADS);
    of_a.store(slot.a_scales);
    of_b.store(slot.b_scales);
    state.producer_expect(sizeof slot.tiles / WARP_SIZE);
  }
}

__device__ __forceinline__ void produce(Shared& shared, const Params& p, int producer) {
  State state(shared.ring);
  const GroupScheduler tiles(shared.groups.count_tiles(p));
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    produce_tile(state, p, shared.groups.work_for(p, tile), producer);
  }
  if (tiles.ends_in_half) produce_tile(state, p, tiles.half(shared.groups, p), producer);
  for (int i = 0; i < STAGES; ++i, state.advance()) {
    if (!looks_after(producer, state)) continue;
    state.producer_acquire();
    state.wait_for_readers(Roles::CONSUMER_THREADS);
  }
}

__device__ __forceinline__ void start_step(Sums (&partial)[PART_N / 8], uint64_t a, uint64_t b) {
  ptx::wgmma_fence(partial);
  ptx::wgmma_e4m3<false>(partial, a, b);
#pragma unroll
  for (int pairs = 16; pairs < STEP_PAIRS; pairs += 16) {
    ptx::wgmma_e4m3(partial, TileA::moved(a, pairs), TileB::moved(b, pairs));
  }
  ptx::wgmma_commit();
}

// For half a tile, `totals` covers only the first part.
template <int BLOCKS>
__device__ __forceinline__ void multiply_tile(Sums (&totals)[BLOCKS], State& state, int steps,
                                              int warp, Epilogue& epilogue) {
  constexpr int LAST_PART = 8 * BLOCKS / PART_N - 1;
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
      if (part == 0) epilogue.step();  // of the tile before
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
      ptx::pin(totals);  // or the next part might start first, and want registers of its own
    }
    current.finish_reading(Roles::CONSUMER_THREADS);
  }
}

// Straight into the totals, for there are no other registers to spare.
template <int BLOCKS>
__device__ __forceinline__ void start_from_c(Sums (&totals)[BLOCKS], const float* c, int cols,
                                             const WorkTile& work, int warp) {
  const int lane = threadIdx.x % WARP_SIZE, col = work.col + lane % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = work.row + 16 * warp + lane / 4 + 8 * half;
    const int cols_left = row < work.end_row ? cols - col : 0;
    const float* own = c + int64_t(row) * cols + col;
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; ++i) {
      const int right = i / 2 * 8 + i % 2;
      if (right < cols_left) totals[i / 2].at[2 * half + i % 2] = own[right];
    }
  }
}

// A warpgroup whose rows all lie past its group's end only hands the slots back. That leaves the
// tensor cores to the other one.
__device__ __forceinline__ void sit_out(State& state, int steps) {
#pragma unroll 1
  for (; steps > 0; --steps, state.advance()) {
    state.consumer_wait();
    state.consumer_release();
    state.finish_reading(Roles::CONSUMER_THREADS);
  }
}

template <int COLS>
__device__ __forceinline__ void work_on(const WorkTile& work, State& state, Epilogue& epilogue,
                                        const Params& p, int warp) {
  const Product& product = p.call.scaled.product;
  Sums totals[COLS / 8] = {};
  if (GROUPS_ALONG_K && p.call.c) start_from_c(totals, p.call.c, product.n, work, warp);
  multiply_tile(totals, state, uniform(work.steps), warp, epilogue);
  epilogue.store(totals, product.out_matrix(), product.n, work);
  __syncwarp();  // as in TmaEpilogue::store, which a warp may have skipped
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  State state(shared.ring);
  Epilogue epilogue(shared.epilogues[warp], p.maps, warp);
  const GroupScheduler tiles(uniform(shared.groups.count_tiles(p)));
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const WorkTile work = shared.groups.work_for(p, tile).work;
    const int first_row = work.row + warp / 4 * WARPGROUP_M;
    // By a vote, or ptxas would work out the main loop's counters in every lane.
    if (!GROUPS_ALONG_K && __all_sync(ALL_LANES, first_row >= work.end_row)) {
      sit_out(state, uniform(work.steps));
    } else {
      work_on<BLOCK_N>(work, state, epilogue, p, warp);
    }
  }
  if (PARTS == 2 && tiles.ends_in_half) {
    work_on<PART_N>(tiles.half(shared.groups, p).work, state, epilogue, p, warp);
  }
  epilogue.finish();
}

__global__ void __launch_bounds__(Roles::THREADS, 1)
    gemm_grouped(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  start_pipeline<Roles>(shared.ring, p.maps, warp, WARP_SIZE);
  ptx::wait_for_previous_kernel();
  ptx::let_next_kernel_start();
  if (warp == 0) shared.groups.plan(p);
  __syncthreads();

  if (warp >= Roles::CONSUMER_WARPS) {
    if constexpr (Roles::MOVES_REGISTERS) ptx::give_up_registers<Roles::PRODUCER_REGISTERS>();
    produce(shared, p, warp - Roles::CONSUMER_WARPS);
  } else {
    if constexpr (Roles::MOVES_REGISTERS) ptx::claim_registers<Roles::CONSUMER_REGISTERS>();
    consume(shared, p, warp);
  }
}

EXPORT int launch(const GroupedParams* call, cudaStream_t stream) {
  const Product& product = call->scaled.product;
  const int groups = call->sizes.count;
  Params p = {.call = *call, .order = Scheduler::Order::covering(product.m, product.n)};
  if (!describe<TileA, TileB>(p.maps, product, GROUPS_ALONG_K ? groups * product.m : product.m)) {
    return cudaErrorInvalidValue;
  }
  // Each group of rows may end in a row of tiles that is not full.
  const int most_tiles =
      GROUPS_ALONG_K ? groups * p.order.count() : (p.order.down + groups) * p.order.across;
  const int clusters = min(most_tiles, max(count_multiprocessors() / MULTICAST, 1));
  return launch_clusters<Shared>(gemm_grouped, clusters, MULTICAST, Roles::THREADS, true, stream,
                                 p);
}
