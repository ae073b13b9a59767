// gemm/grouped: the products of all the experts, in one launch.
//
// A persistent block does not mind whose tile it takes next. So this is gemm/fp8 with another way
// to turn a tile's number into a task. Each block reads the groups' sizes itself, and the host need
// never learn them.
//
// There is one tensor map for each whole operand, and a group is only a place in it: no map is
// rewritten, so none can change under a load that is using it.
//
// GROUPS_ALONG_K is 0 where the groups share out the rows of a, each with a matrix b of its own,
// and 1 where they share out k, each with an output of its own.
// Tunables, shared memory and registers: as in gemm/fp8, and up to 4 KB for the groups' starts.
#include "../eight_bit/groups.cuh"
#include "../eight_bit/scaled_tiles.cuh"

// ladders/eight_bit/grouped.py packs the same fields.
struct GroupedParams {
  ScaledProduct scaled;  // b holds the groups' matrices one below the other, or else out does
  const float* c;        // laid out like out, and added to it; may be null
  GroupSizes sizes;
};

struct Params {
  Maps maps;
  GroupedParams call;
  Order order;  // of the first m rows
};

struct GroupTask {
  Task task;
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

  __device__ __forceinline__ Order order_of(const Params& p, int group) const {
    return {unsigned(ceil_div(rows.length(group), MULTICAST * BLOCK_M)), p.order.across};
  }

  __device__ __forceinline__ int count_tiles(const Params& p) const {
    return tiles[p.call.sizes.count + 1];
  }

  __device__ __forceinline__ GroupTask task_of(const Params& p, int tile) const {
    const Product& product = p.call.scaled.product;
    const int group = tiles.find(tile, p.call.sizes.count);
    const Corner corner = own_corner(order_of(p, group), tile - tiles[group]);
    const int row = rows[group] + corner.row, b_row = group * product.n + corner.col;
    const int steps = group < p.call.sizes.count ? ceil_div(product.a.row_pairs, BLOCK_K) : 0;
    return {{row, b_row, 0, steps, row, corner.col, rows[group + 1]},
            group * ceil_div(product.n, B_BLOCK)};
  }
};

// Groups of whole steps of k. All have the same tiles, and an empty one's are just c, or zero.
struct DepthGroups {
  Starts steps;

  __device__ __forceinline__ void plan(const Params& p) {
    const GroupSizes& sizes = p.call.sizes;
    steps.add_up(sizes.count, p.call.scaled.product.a.row_pairs / BLOCK_K,
                 [&](int group) { return sizes[group] / STEP_K; });
  }

  __device__ __forceinline__ int count_tiles(const Params& p) const {
    return p.call.sizes.count * p.order.count();
  }

  __device__ __forceinline__ GroupTask task_of(const Params& p, int tile) const {
    const int group = tile / p.order.count(), m = p.call.scaled.product.m;
    const auto [row, col] = own_corner(p.order, tile % p.order.count());
    return {{row, col, steps[group], steps.length(group), group * m + row, col, (group + 1) * m},
            0};
  }
};

#if GROUPS_ALONG_K
using Groups = DepthGroups;
#else
using Groups = RowGroups;
#endif

using GroupedPipeline = Pipeline<ScaledSlot, ceil_div(sizeof(Groups), 1024) * 1024>;

struct Shared {
  GroupedPipeline pipeline;
  Groups groups;
};

// The host cannot pick tiles that fill the last round, for it does not know the groups' sizes. So
// if that round would leave half of the blocks idle, two of them share each of its tiles.
struct HalvedShare : Share {
  bool ends_in_half = false;

  __device__ __forceinline__ explicit HalvedShare(int tiles) : Share(tiles) {
    const int workers = gridDim.x / MULTICAST, left_over = tiles % workers;
    if (PARTS != 2 || 2 * left_over > workers) return;
    stride = workers;
    end = tiles - left_over;
    ends_in_half = first < 2 * left_over;
  }

  // Half a tile is loaded like a whole one that starts at its first column.
  __device__ __forceinline__ GroupTask half(const Groups& groups, const Params& p) const {
    GroupTask found = groups.task_of(p, end + first / 2);
    found.task.col += first % 2 * PART_N;
    found.task.b_row += first % 2 * PART_N;
    return found;
  }
};

__device__ __forceinline__ void produce(Shared& shared, const Params& p, int producer) {
  Place place(shared.pipeline.ring);
  const HalvedShare share(shared.groups.count_tiles(p));
  for (int tile = share.first; tile < share.end; tile += share.stride) {
    const auto [task, b_scale_row] = shared.groups.task_of(p, tile);
    produce_tile(place, p.call.scaled, p.maps, task, b_scale_row, producer);
  }
  if (share.ends_in_half) {
    const auto [task, b_scale_row] = share.half(shared.groups, p);
    produce_tile(place, p.call.scaled, p.maps, task, b_scale_row, producer);
  }
  drain(place, producer);
}

// Straight into the totals, for there are no other registers to spare.
template <int BLOCKS>
__device__ __forceinline__ void start_from_c(Sums (&totals)[BLOCKS], const float* c, int cols,
                                             const Task& task, int warp) {
  const int lane = threadIdx.x % WARP_SIZE, col = task.col + lane % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = task.row + 16 * warp + lane / 4 + 8 * half;
    const int cols_left = row < task.end_row ? cols - col : 0;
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
__device__ __forceinline__ void sit_out(Place& place, int steps) {
#pragma unroll 1
  for (; steps > 0; --steps, place.advance()) {
    place.await();
    place.release();
    place.finish_reading(CONSUMER_THREADS);
  }
}

template <int COLS>
__device__ __forceinline__ void work_on(const Task& task, Place& place,
                                        Trickle<GroupedPipeline>& trickle, const Params& p,
                                        int warp) {
  const Product& product = p.call.scaled.product;
  Sums totals[COLS / 8] = {};
  if (GROUPS_ALONG_K && p.call.c) start_from_c(totals, p.call.c, product.n, task, warp);
  multiply_tile(totals, place, uniform(task.steps), warp, trickle);
  trickle.take(totals, product, task);
  __syncwarp();  // as in Outbox::send, which a warp may have skipped
}

__device__ __forceinline__ void consume(Shared& shared, const Params& p, int warp) {
  Place place(shared.pipeline.ring);
  Trickle trickle(shared.pipeline, p.maps, warp);
  const HalvedShare share(uniform(shared.groups.count_tiles(p)));
  for (int tile = share.first; tile < share.end; tile += share.stride) {
    const Task task = shared.groups.task_of(p, tile).task;
    const int first_row = task.row + warp / 4 * WARPGROUP_M;
    // By a vote, or ptxas would work out the main loop's counters in every lane.
    if (!GROUPS_ALONG_K && __all_sync(ALL_LANES, first_row >= task.end_row)) {
      sit_out(place, uniform(task.steps));
    } else {
      work_on<BLOCK_N>(task, place, trickle, p, warp);
    }
  }
  if (PARTS == 2 && share.ends_in_half) {
    work_on<PART_N>(share.half(shared.groups, p).task, place, trickle, p, warp);
  }
  trickle.finish();
}

__global__ void __launch_bounds__(THREADS, 1) gemm_grouped(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = warp_index();
  shared.pipeline.start_up(p.maps, warp);
  if (warp == 0) shared.groups.plan(p);
  __syncthreads();
  if (warp >= CONSUMER_WARPS) {
    become_producer();
    produce(shared, p, warp - CONSUMER_WARPS);
  } else {
    become_consumer();
    consume(shared, p, warp);
  }
}

EXPORT int launch(const GroupedParams* call, cudaStream_t stream) {
  const Product& product = call->scaled.product;
  const int groups = call->sizes.count;
  Params p = {.call = *call, .order = Order::covering(product.m, product.n)};
  if (!p.maps.describe(product, GROUPS_ALONG_K ? groups * product.m : product.m)) {
    return cudaErrorInvalidValue;
  }
  // Each group of rows may end in a row of tiles that is not full.
  const int most_tiles =
      GROUPS_ALONG_K ? groups * p.order.count() : (p.order.down + groups) * p.order.across;
  return launch_persistent<Shared>(gemm_grouped, most_tiles, stream, p);
}
