#include "hopper/cluster_launch.cuh"
#include "hopper/tma_tile.cuh"
#include "hopper/wgmma_ptx.cuh"

constexpr int SIDE = 64;
using Tile = TmaTile<half, SIDE, SIDE>;  // one box

struct Shared {
  Tile a, w;
  Mbarrier arrived;
};

struct Params {
  CUtensorMap a, w;
  float* out;
  int m, n, k;
};

// out (m x n) = a (m x k) @ w.t(), where w is n x k. A block is one warpgroup, and does 64x64.
__global__ void project_kernel(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int across = ceil_div(p.n, SIDE);
  const int top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.arrived, 1);
    ptx::fence_for_async();
  }

  Sums sums[SIDE / 8] = {};
  for (int step = 0; step * SIDE < p.k; ++step) {
    __syncthreads();  // the barrier exists, and every warp has come this far
    if (threadIdx.x == 0) {
#ifdef STARTER
      // TODO, first: arrive at the barrier, and fetch the tile of w too.
#else
      ptx::mbarrier_arrive_expecting(shared.arrived, 2 * sizeof(Tile));
#endif
      ptx::tma_load(&shared.a, p.a, top, step * SIDE, shared.arrived);
#ifndef STARTER
      ptx::tma_load(&shared.w, p.w, left, step * SIDE, shared.arrived);
#endif
    }
#ifdef STARTER
    ptx::mbarrier_wait(shared.arrived, 0);  // TODO, third: is it always this phase?
#else
    ptx::mbarrier_wait(shared.arrived, step);
#endif

    ptx::wgmma_fence(sums);
#ifdef STARTER
    // TODO, second: this takes only 16 of the tiles' 64 values of k, and has only been started.
    ptx::wgmma<true, true>(sums, shared.a.descriptor(0, 0), shared.w.descriptor(0, 0));
#else
    for (int k = 0; k < SIDE; k += 16) {
      ptx::wgmma<true, true>(sums, shared.a.descriptor(0, k), shared.w.descriptor(0, k));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(sums);
#endif
  }

  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  for (int i = 0; i < SIDE / 2; ++i) {
    const int row = top + 16 * warp + i % 4 / 2 * 8 + lane / 4;
    const int col = left + i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row < p.m && col < p.n) p.out[row * p.n + col] = sums[i / 4].at[i % 4];
  }
}

extern "C" void project(const half* a, const half* w, float* out, int m, int n, int k,
                        cudaStream_t stream) {
  Params p = {.out = out, .m = m, .n = n, .k = k};
  Tile::describe(p.a, a, k, m, k);
  Tile::describe(p.w, w, k, n, k);
  const int blocks = ceil_div(m, SIDE) * ceil_div(n, SIDE);
  launch_with_shared<Shared>(project_kernel, blocks, WARPGROUP_SIZE, stream, p);
}
