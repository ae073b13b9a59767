// gemm/persistent's ring, roles and outboxes, set up for bytes. A step is 128 values of k.
#pragma once
#include "../gemm/operand_tile.cuh"
#include "../gemm/tile_order.cuh"
#include "../hopper/cluster_launch.cuh"
#include "../hopper/outbox.cuh"
#include "../hopper/ring.cuh"
#include "byte_ptx.cuh"
#include "params.cuh"

constexpr int STEP_K = 2 * BLOCK_K;  // BLOCK_K counts pairs
constexpr int CONSUMER_WARPS = BLOCK_M / 16, PRODUCER_WARPS = 4;
constexpr int CONSUMER_THREADS = CONSUMER_WARPS * WARP_SIZE;
constexpr int THREADS = (CONSUMER_WARPS + PRODUCER_WARPS) * WARP_SIZE;
constexpr bool MOVES_REGISTERS = BLOCK_M > 64 && BLOCK_N > 128;

using TileA = OperandTile<BLOCK_M, true>;
using TileB = OperandTile<BLOCK_N, true, MULTICAST>;
using Order = TileOrder<MULTICAST * BLOCK_M, BLOCK_N, BAND>;

// Made on the host and passed by value, so nothing can change them while a copy is using them.
struct Maps {
  CUtensorMap a, b, out;
  bool has_operands;  // k may be 0
  bool has_out;       // TMA writes only whole 16-byte chunks

  bool describe(const Product& p, int out_rows) {
    has_operands = p.a.row_pairs > 0 && p.b.rows > 0;
    has_out = p.n * sizeof(Output) % 16 == 0;
    return TileA::describe(a, p.a.pairs, p.a.row_stride, 1, p.a.rows, p.a.row_pairs) &&
           TileB::describe(b, p.b.pairs, p.b.row_stride, 1, p.b.rows, p.b.row_pairs) &&
           (!has_out || Box<Output>::describe(out, p.out, p.n, out_rows, p.n));
  }

  __device__ __forceinline__ void prefetch() const {
    if (has_operands) ptx::tma_prefetch_map(a);
    if (has_operands) ptx::tma_prefetch_map(b);
    if (has_out) ptx::tma_prefetch_map(out);
  }
};

// What one block does for one tile of the output.
struct Task {
  int a_row, b_row, first_step, steps;  // where its operands lie
  int row, col, end_row;                // where it goes; rows from end_row on are not its own

  // For a consumer warp's 16 rows. TMA stops only at the output's edge, and not at end_row.
  __device__ __forceinline__ bool goes_by_tma(const Maps& maps, int warp) const {
    return maps.has_out && row + 16 * warp + 16 <= end_row;
  }
};

// A cluster's blocks lie one above the other, and take tiles first, first + stride, and so on.
struct Share {
  int first, stride, end;

  __device__ __forceinline__ explicit Share(int tiles)
      : first(blockIdx.x / MULTICAST),
        stride(fewest_workers(tiles, gridDim.x / MULTICAST)),
        end(first < stride ? tiles : 0) {}
};

__device__ __forceinline__ Corner own_corner(const Order& order, int tile) {
  const Corner cluster = order[tile];
  return {cluster.row + int(blockIdx.x % MULTICAST) * BLOCK_M, cluster.col};
}

__device__ __forceinline__ Task dense_task(const Product& p, const Order& order, int tile) {
  const Corner corner = own_corner(order, tile);
  const int row = min(corner.row, last_start(p.m, BLOCK_M, 1)), col = corner.col;
  return {row, col, 0, ceil_div(p.a.row_pairs, BLOCK_K), row, col, p.m};
}

struct Tiles {
  static constexpr int PRODUCER_THREADS = 1;
  TileA a;
  TileB b;

  __device__ __forceinline__ void start_loads(const Maps& maps, const Task& task, int step,
                                              Mbarrier& full) {
    a.start_load(maps.a, task.a_row, step * BLOCK_K, full);
    b.start_load(maps.b, task.b_row, step * BLOCK_K, full);
  }
};

// The outboxes get whatever shared memory the ring and the kernel's OTHER_BYTES leave.
template <class Slot, int OTHER_BYTES = 0>
struct Pipeline {
  using Place = Cursor<Slot, STAGES, MULTICAST>;
  using SlotRing = Ring<Slot, STAGES, MULTICAST>;
  static constexpr int SPARE_BYTES = MAX_SHARED_BYTES - int(sizeof(SlotRing)) - OTHER_BYTES;
  static constexpr int BOXES = boxes_within<Output>(SPARE_BYTES / CONSUMER_WARPS, BLOCK_N);

  SlotRing ring;
  Outbox<Output, BOXES> outboxes[CONSUMER_WARPS];

  // Every thread's first act. Until it returns, the previous kernel may still be running.
  __device__ __forceinline__ void start_up(const Maps& maps, int warp) {
    if (warp == 0 && ptx::elect_one()) ring.init(CONSUMER_WARPS, Slot::PRODUCER_THREADS);
    if (warp == 1 && ptx::elect_one()) maps.prefetch();
    MULTICAST > 1 ? ptx::cluster_meet() : __syncthreads();
    ptx::wait_for_previous_kernel();
    ptx::let_next_kernel_start();
  }

  // A consumer warp's 16 rows. Where they cannot go by TMA, the warp stores by itself.
  template <int BLOCKS>
  __device__ __forceinline__ void send(const Sums (&results)[BLOCKS], const Product& p,
                                       const Maps& maps, const Task& task, int warp) {
    const int row = task.row + 16 * warp;
    if (row >= task.end_row) return;
    if (task.goes_by_tma(maps, warp)) return outboxes[warp].send(results, maps.out, row, task.col);
    ptx::tma_store_wait<0>();  // an earlier tile may still be leaving the boxes
    outboxes[warp].send_by_hand(results, {p.out, p.n, 1}, task.end_row, p.n, row, task.col);
  }
};

__device__ __forceinline__ void become_producer() {
  if constexpr (MOVES_REGISTERS) ptx::give_up_registers<40>();
}

__device__ __forceinline__ void become_consumer() {
  if constexpr (MOVES_REGISTERS) ptx::claim_registers<232>();
}

// One block to a multiprocessor, unless there are fewer tiles.
template <class Shared, class Params>
cudaError_t launch_persistent(void (*kernel)(Params), int tiles, cudaStream_t stream,
                              const Params& params) {
  const int clusters = min(tiles, max(count_multiprocessors() / MULTICAST, 1));
  return launch_clusters<Shared>(kernel, clusters, MULTICAST, THREADS, true, stream, params);
}
