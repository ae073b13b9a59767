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
     -DGROUPS_ALONG_K=0 -DBLOCK_M=128 -DBLOCK_N=256 -DSTAGES=4 -DMULTICAST=2 -DBAND=8 -DTRICKLE=0
*/
#include "../eight_bit/block_scales.cuh"
#include "../eight_bit/byte_maps.cuh"
#include "../eight_bit/byte_ptx.cuh"
#include "../eight_bit/groups.cuh"
#include "deferred_epilogue.cuh"

constexpr int CONSUMERS = BLOCK_M / WARPGROUP_M;
using Roles = WarpRoles<CONSUMERS, (CONSUMERS > 1 && BLOCK_N > 128), 4>;  // 4 producer warps
using Scheduler = TileScheduler<BLOCK_M, BLOCK_N, 1, BAND>;  // in tiles, not in a cluster's pairs

using TileA = OperandTile<BLOCK_M, true>;
using TileB = OperandTile<BLOCK_N, true, MULTICAST>;
using Slot = ScaledSlot<TilePair<TileA, TileB>, BLOCK_M, BLOCK_N, B_BLOCK>;
using State = PipelineState<Slot, STAGES, MULTICAST>;
constexpr int STEP_PAIRS = TileA::DEPTH;  // so a step is 128 values of k

// A tile's sums are held twice: the totals, and one step's. To fit, a step goes a part at a time.
constexpr int PART_N = BLOCK_N < 128 ? BLOCK_N : 128, PARTS = BLOCK_N / PART_N;

// The narrowest piece of b's tile that a block may want for itself.
constexpr int STRIP_N = 64;
using Strip = OperandTile<STRIP_N, true>;

// families/gemm/eight_bit/grouped.py packs the same fields.
struct GroupedParams {
  ScaledProduct scaled;  // b holds the groups' matrices one below the other, or else out does
  const float* c;        // laid out like out, and added to it; may be null
  GroupSizes sizes;
};

struct Params {
  TensorMaps maps;
  CUtensorMap b_strips;  // b again, in boxes of a Strip
  GroupedParams call;
  Scheduler::Order order;  // of the first m rows
};

struct GroupWork {
  WorkTile work;
  int b_scale_row;
};

// The blocks of a cluster go step by step together, so they take tiles of the same group. If that
// has an odd number, its last is done twice.
__host__ __device__ __forceinline__ int count_places(const Scheduler::Order& order) {
  return ceil_div(order.count(), MULTICAST) * MULTICAST;
}

__device__ __forceinline__ TileCoord corner_at(const Scheduler::Order& order, int place) {
  return order[min(place, order.count() - 1)];
}

// Groups of rows. A tile starts where its group does, on any row, and what it computes past the
// group's end is dropped. The rows that no group covers are one more group, which takes no steps.
struct RowGroups {
  Starts rows, tiles;

  __device__ __forceinline__ void plan(const Params& p) {
    const GroupSizes& sizes = p.call.sizes;
    const int m = p.call.scaled.product.m, count = sizes.count;
    rows.add_up(count + 1, m, [&](int group) { return group < count ? sizes[group] : m; });
    tiles.add_up(count + 1, 1 << 30, [&](int group) { return count_places(order_of(p, group)); });
  }

  __device__ __forceinline__ Scheduler::Order order_of(const Params& p, int group) const {
    return {unsigned(ceil_div(rows.length(group), BLOCK_M)), p.order.across};
  }

  __device__ __forceinline__ int count_tiles(const Params& p) const {
    return tiles[p.call.sizes.count + 1];
  }

  __device__ __forceinline__ GroupWork work_for(const Params& p, int tile) const {
    const Product& product = p.call.scaled.product;
    const int group = tiles.find(tile, p.call.sizes.count);
    const TileCoord corner = corner_at(order_of(p, group), tile - tiles[group]);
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
    return p.call.sizes.count * count_places(p.order);
  }

  __device__ __forceinline__ GroupWork work_for(const Params& p, int tile) const {
    const int group = tile / count_places(p.order), m = p.call.scaled.product.m;
    const auto [row, col] = corner_at(p.order, tile % count_places(p.order));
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
// cannot pick tiles that fill the last wave. If that wave would leave enough blocks idle, two or
// four of them share each of its tiles. Otherwise the blocks that are not needed take none.
struct GroupScheduler : Scheduler {
  int piece_cols = 0;  // of the piece of a tile with which this block ends, if any

  __device__ __forceinline__ explicit GroupScheduler(int tiles) : Scheduler(tiles) {
    const int left_over = tiles % stride;
    if (PARTS == 2 && 2 * left_over <= stride) {
      const int pieces = 4 * left_over <= stride ? 4 : 2;
      end = tiles - left_over;
      if (first < pieces * left_over) piece_cols = BLOCK_N / pieces;
    } else {
      stride = MULTICAST * fewest_workers(tiles / MULTICAST, stride / MULTICAST);
      if (first >= stride) end = 0;
    }
  }

  __device__ __forceinline__ GroupWork piece(const Groups& groups, const Params& p) const {
    const int right = first * piece_cols;  // as if the last wave's tiles lay side by side
    GroupWork found = groups.work_for(p, end + right / BLOCK_N);
    found.work.col += right % BLOCK_N;
    found.work.b_row += right % BLOCK_N;
    return found;
  }
};

// Neighbours in the queue mostly lie one above the other, and then a cluster's blocks each load
// half of b's tile for both. But where a band's height is odd, two meet from different columns.
__device__ __forceinline__ bool shares_b(const Groups& groups, const Params& p, int tile) {
  return groups.work_for(p, tile).work.b_row == groups.work_for(p, tile ^ 1).work.b_row;
}

// A step's loads for a block that shares nothing, and needs only `cols` columns.
__device__ __forceinline__ void start_own_loads(Slot& slot, const Params& p, const WorkTile& work,
                                                int cols, int step, Mbarrier& full) {
  slot.tiles.a.start_load(p.maps.a, work.a_row, step * STEP_PAIRS, full);
#pragma unroll 1
  for (int row = 0; row < cols; row += STRIP_N) {
    ptx::tma_load(slot.tiles.b.tile.at(row, 0), p.b_strips, work.b_row + row, step * STEP_PAIRS,
                  full);
  }
}

// The producers are gemm/fp8's, but for where a tile's steps and scales begin, and what it shares.
__device__ __forceinline__ bool looks_after(int producer, const State& state) {
  return state.slots_left % Roles::PRODUCER_WARPS == producer;
}

__device__ __forceinline__ void produce_tile(State& state, const Params& p, const GroupWork& found,
                                             int cols, bool is_alone, int producer) {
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
    if (ptx::elect_one()) {
      Mbarrier& full = state.barriers->full;
      is_alone ? start_own_loads(slot, p, work, cols, step, full)
               : slot.tiles.start_loads(p.maps, work, step, full);
    }
    state.wait_for_readers(Roles::CONSUMER_THREADS);
    of_a.store(slot.a_scales);
    of_b.store(slot.b_scales);
    state.producer_expect((sizeof(TileA) + cols / STRIP_N * sizeof(Strip)) / WARP_SIZE);
  }
}

__device__ __forceinline__ void produce(Shared& shared, const Params& p, int producer) {
  State state(shared.ring);
  const GroupScheduler tiles(shared.groups.count_tiles(p));
  for (int tile = tiles.first; tile < tiles.end; tile += tiles.stride) {
    const bool is_alone = MULTICAST > 1 && !shares_b(shared.groups, p, tile);
    produce_tile(state, p, shared.groups.work_for(p, tile), BLOCK_N, is_alone, producer);
  }
  if (tiles.piece_cols) {
    produce_tile(state, p, tiles.piece(shared.groups, p), tiles.piece_cols, true, producer);
  }
  for (int i = 0; i < STAGES; ++i, state.advance()) {
    if (!looks_after(producer, state)) continue;
    state.producer_acquire();
    state.wait_for_readers(Roles::CONSUMER_THREADS);
  }
}

template <int BLOCKS>
__device__ __forceinline__ void start_step(Sums (&partial)[BLOCKS], uint64_t a, uint64_t b) {
  ptx::wgmma_fence(partial);
  ptx::wgmma_e4m3<false>(partial, a, b);
#pragma unroll
  for (int pairs = 16; pairs < STEP_PAIRS; pairs += 16) {
    ptx::wgmma_e4m3(partial, TileA::moved(a, pairs), TileB::moved(b, pairs));
  }
  ptx::wgmma_commit();
}

// As in gemm/fp8, but the loop is rotated: a step ends by starting the next one's first wgmma. All
// that it takes to go round is then done while that runs. A piece of a tile has one part.
template <int BLOCKS>
__device__ __forceinline__ void multiply_tile(Sums (&totals)[BLOCKS], State& state, int steps,
                                              int warp, Epilogue& epilogue) {
  constexpr int LAST_PART = (8 * BLOCKS - 1) / PART_N;
  if (steps == 0) return;
  Sums partial[BLOCKS / (LAST_PART + 1)];
  const auto start = [&](const Slot& slot, int part) {
    const auto operands = slot.tiles.descriptors(warp);
    const uint32_t to_part = TileB::Tile::distance_to(part * PART_N, 0);
    start_step(partial, operands.a, moved_by(operands.b, to_part));
  };
  RowScales<PARTS> scales(state.consumer_wait(), warp);
  const auto finish_step = [&](bool has_next) {
    const State current = state;
#pragma unroll
    for (int part = 0; part <= LAST_PART; ++part) {
      const float of_rows[] = {scales.of_part[part][0], scales.of_part[part][1]};
      if (part == 0) epilogue.step();  // of the tile before
      if (part == LAST_PART) {
        state.advance();
        if (has_next) scales = RowScales<PARTS>(state.consumer_wait(), warp);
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
      if (part < LAST_PART) start(*current.slot, part + 1);
    }
    if (has_next) start(*state.slot, 0);
    current.finish_reading(Roles::CONSUMER_THREADS);
  };
  start(*state.slot, 0);
#pragma unroll 1
  while (--steps > 0) finish_step(true);
  finish_step(false);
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

// A warp whose rows straddle the end of a group cannot use TMA. Nearly every group has one, and its
// block waits for it, so it stores straight from its registers. `cols` is even.
template <int BLOCKS>
__device__ __forceinline__ void store_own_rows(const Sums (&totals)[BLOCKS], Output* out, int cols,
                                               const WorkTile& work, int warp) {
  const int lane = threadIdx.x % WARP_SIZE, col = work.col + lane % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = work.row + 16 * warp + lane / 4 + 8 * half;
    const int cols_left = row < work.end_row ? cols - col : 0;
    Output* own = out + int64_t(row) * cols + col;
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
      const Vector<float, 2> pair = {totals[j].at[2 * half], totals[j].at[2 * half + 1]};
      if (8 * j < cols_left) vector_at<2>(own + 8 * j) = from_float<Output>(pair);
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
  if (!GROUPS_ALONG_K && p.maps.has_out && !goes_by_tma(p.maps, work, warp)) {
    store_own_rows(totals, product.out, product.n, work, warp);
  } else {
    epilogue.store(totals, product.out_matrix(), product.n, work);
  }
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
  if (PARTS == 2 && tiles.piece_cols) {
    const WorkTile piece = tiles.piece(shared.groups, p).work;
    tiles.piece_cols == STRIP_N ? work_on<STRIP_N>(piece, state, epilogue, p, warp)
                                : work_on<PART_N>(piece, state, epilogue, p, warp);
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
  const ByteMatrix& b = product.b;
  if (!Strip::describe(p.b_strips, b.pairs, b.row_stride, 1, b.rows, b.row_pairs))
    return cudaErrorInvalidValue;
  // Each group of rows may end in a row of tiles that is not full.
  const int most_tiles =
      GROUPS_ALONG_K ? groups * count_places(p.order) : (p.order.down + groups) * p.order.across;
  const int clusters =
      min(ceil_div(most_tiles, MULTICAST), max(count_multiprocessors() / MULTICAST, 1));
  return launch_clusters<Shared>(gemm_grouped, clusters, MULTICAST, Roles::THREADS, true, stream,
                                 p);
}
