#include "hopper/cluster_launch.cuh"
#include "hopper/tma_tile.cuh"
#include "hopper/wgmma_ptx.cuh"

constexpr int SIDE = 64, SLOTS = 3, CONSUMER_WARPS = 4;
constexpr int PAIR = 2, PART_ROWS = SIDE / PAIR;  // a tile of w comes in two boxes

struct Slot {
  TmaTile<half, SIDE, SIDE> a, w;
};

struct Shared {
  Slot slots[SLOTS];
  Mbarrier full[SLOTS], empty[SLOTS];
};

struct Params {
  CUtensorMap a, w;
  float* out;
  int m, n, k;
};

__device__ void produce(Shared& shared, const Params& p, int top, int left) {
  for (int turn = 0; turn * SIDE < p.k; ++turn) {
    Slot& slot = shared.slots[turn % SLOTS];
    Mbarrier& full = shared.full[turn % SLOTS];
#ifdef STARTER
    // TODO, first: the slot may still be in use.
#else
    ptx::mbarrier_wait(shared.empty[turn % SLOTS], turn / SLOTS - 1);
#endif
    ptx::mbarrier_arrive_expecting(full, sizeof(Slot));
    ptx::tma_load(&slot.a, p.a, top, turn * SIDE, full);
#ifdef STARTER
    for (int row = 0; row < SIDE; row += PART_ROWS) {  // TODO, second: the other block does too
      ptx::tma_load(slot.w.at(row, 0), p.w, left + row, turn * SIDE, full);
    }
#else
    const int row = ptx::cluster_rank() * PART_ROWS;
    ptx::tma_multicast(slot.w.at(row, 0), p.w, left + row, turn * SIDE, full, 0b11);
#endif
  }
}

__device__ void consume(Shared& shared, const Params& p, int top, int left) {
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  Sums sums[SIDE / 8] = {};
  for (int turn = 0; turn * SIDE < p.k; ++turn) {
    const Slot& slot = shared.slots[turn % SLOTS];
    ptx::mbarrier_wait(shared.full[turn % SLOTS], turn / SLOTS);
    ptx::wgmma_fence(sums);
    for (int k = 0; k < SIDE; k += 16) {
      ptx::wgmma<true, true>(sums, slot.a.descriptor(0, k), slot.w.descriptor(0, k));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(sums);
#ifdef STARTER
    // TODO, first: tell the producer that this warp has finished with the slot.
#else
    if (lane < PAIR) ptx::mbarrier_arrive_in_block(lane, shared.empty[turn % SLOTS]);
#endif
  }
  for (int i = 0; i < SIDE / 2; ++i) {
    const int row = top + 16 * warp + i % 4 / 2 * 8 + lane / 4;
    const int col = left + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row < p.m && col < p.n) p.out[row * p.n + col] = sums[i / 4].at[i % 4];
  }
}

// out (m x n) = a (m x k) @ w.t(). A cluster is two blocks, one above the other, each with 64x64.
__global__ void project_kernel(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int cluster = blockIdx.x / PAIR, across = ceil_div(p.n, SIDE);
  const int top = (cluster / across * PAIR + ptx::cluster_rank()) * SIDE;
  const int left = cluster % across * SIDE;
  if (threadIdx.x == 0) {
    for (Mbarrier& full : shared.full) ptx::mbarrier_init(full, 1);
#ifdef STARTER
    for (Mbarrier& empty : shared.empty) ptx::mbarrier_init(empty, CONSUMER_WARPS);
#else
    for (Mbarrier& empty : shared.empty) ptx::mbarrier_init(empty, PAIR * CONSUMER_WARPS);
#endif
    ptx::fence_for_async();
  }
  ptx::cluster_sync();  // both blocks' barriers exist
  if (threadIdx.x < WARPGROUP_SIZE) consume(shared, p, top, left);
  if (threadIdx.x == WARPGROUP_SIZE) produce(shared, p, top, left);
  ptx::cluster_sync();  // neither block ends while the other may still reach into it
}

extern "C" void project(const half* a, const half* w, float* out, int m, int n, int k,
                        cudaStream_t stream) {
  Params p = {.out = out, .m = m, .n = n, .k = k};
  TmaTile<half, SIDE, SIDE>::describe(p.a, a, k, m, k);
  TmaTile<half, PART_ROWS, SIDE>::describe(p.w, w, k, n, k);
  const int clusters = ceil_div(m, PAIR * SIDE) * ceil_div(n, SIDE);
  const int threads = WARPGROUP_SIZE + WARP_SIZE;
  launch_clusters<Shared>(project_kernel, clusters, PAIR, threads, false, stream, p);
}
