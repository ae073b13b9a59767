#include "hopper/cluster_launch.cuh"
#include "hopper/tma_tile.cuh"
#include "hopper/wgmma_ptx.cuh"

constexpr int SIDE = 64;
using Tile = TmaTile<half, SIDE, SIDE>;

struct Shared {
  Tile a, w;
  Mbarrier arrived;
};

struct Params {
  CUtensorMap a, w;  // all the tokens (m x k), and all the experts' weights (experts * n x k)
  const int* sizes;  // how many rows of a each expert has
  float* out;        // m x n
  int experts, m, n, k;
};

struct Task {
  int row, col;  // the tile's corner in out
  int w_row;     // where its weights begin
  int end_row;   // rows from here on are not stored
};

// Fills in the task of tile number `tile`, or returns false if there are not that many.
__device__ bool find_task(const Params& p, int tile, Task& task) {
  const int across = ceil_div(p.n, SIDE);
#ifdef STARTER
  // TODO: this gives every row to expert 0.
  const int row = tile / across * SIDE, col = tile % across * SIDE;
  task = {.row = row, .col = col, .w_row = col, .end_row = p.m};
  return row < p.m;
#else
  for (int expert = 0, start = 0; expert < p.experts; ++expert) {
    const int size = min(max(p.sizes[expert], 0), p.m - start);
    const int tiles = ceil_div(size, SIDE) * across;
    if (tile < tiles) {
      const int row = start + tile / across * SIDE, col = tile % across * SIDE;
      task = {.row = row, .col = col, .w_row = expert * p.n + col, .end_row = start + size};
      return true;
    }
    tile -= tiles;
    start += size;
  }
  return false;
#endif
}

__global__ void experts_kernel(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.arrived, 1);
    ptx::fence_for_async();
  }

  Task task;
  for (int tile = blockIdx.x, phase = 0; find_task(p, tile, task); tile += gridDim.x) {
    Sums sums[SIDE / 8] = {};
    for (int depth = 0; depth < p.k; depth += SIDE, ++phase) {
      __syncthreads();  // the barrier exists, and the previous step has been multiplied
      if (threadIdx.x == 0) {
        ptx::mbarrier_arrive_expecting(shared.arrived, 2 * sizeof(Tile));
        ptx::tma_load(&shared.a, p.a, task.row, depth, shared.arrived);
        ptx::tma_load(&shared.w, p.w, task.w_row, depth, shared.arrived);
      }
      ptx::mbarrier_wait(shared.arrived, phase);
      ptx::wgmma_fence(sums);
      for (int k = 0; k < SIDE; k += 16) {
        ptx::wgmma<true, true>(sums, shared.a.descriptor(0, k), shared.w.descriptor(0, k));
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<0>(sums);
    }
    for (int i = 0; i < SIDE / 2; ++i) {
      const int row = task.row + 16 * warp + i % 4 / 2 * 8 + lane / 4;
      const int col = task.col + i / 4 * 8 + lane % 4 * 2 + i % 2;
      if (row < task.end_row && col < p.n) p.out[row * p.n + col] = sums[i / 4].at[i % 4];
    }
  }
}

// The sizes are on the GPU, so the host cannot know how many tiles there are.
extern "C" void apply_experts(const half* a, const half* w, const int* sizes, float* out,
                              int experts, int m, int n, int k, cudaStream_t stream) {
  Params p = {.sizes = sizes, .out = out, .experts = experts, .m = m, .n = n, .k = k};
  Tile::describe(p.a, a, k, m, k);
  Tile::describe(p.w, w, k, experts * n, k);
  launch_with_shared<Shared>(experts_kernel, count_multiprocessors(), WARPGROUP_SIZE, stream, p);
}
