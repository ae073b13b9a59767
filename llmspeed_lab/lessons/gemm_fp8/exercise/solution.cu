#include "eight_bit/byte_ptx.cuh"
#include "hopper/cluster_launch.cuh"
#include "hopper/tma_tile.cuh"

constexpr int SIDE = 64, STEP_PAIRS = 64;      // a step is 128 values of k
using Tile = TmaTile<half, SIDE, STEP_PAIRS>;  // to TMA, a pair of bytes is a half

struct Shared {
  Tile a, w;
  Mbarrier arrived;
};

struct Params {
  CUtensorMap a, w;
  const float *a_scales, *w_scales;  // [SIDE][steps] and [steps]
  float* out;
  int steps;
};

// out (64 x 64) = a @ w.t(), by one warpgroup. A lane's sums[j].at[i] is in row + i / 2 * 8.
__global__ void project_kernel(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int lane = threadIdx.x % WARP_SIZE, row = threadIdx.x / WARP_SIZE * 16 + lane / 4;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.arrived, 1);
    ptx::fence_for_async();
  }

#ifdef STARTER
  Sums sums[SIDE / 8] = {};
#else
  Sums totals[SIDE / 8] = {};
#endif
  for (int step = 0; step < p.steps; ++step) {
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::mbarrier_arrive_expecting(shared.arrived, 2 * sizeof(Tile));
      ptx::tma_load(&shared.a, p.a, 0, step * STEP_PAIRS, shared.arrived);
      ptx::tma_load(&shared.w, p.w, 0, step * STEP_PAIRS, shared.arrived);
    }
    ptx::mbarrier_wait(shared.arrived, step);

#ifndef STARTER
    Sums sums[SIDE / 8] = {};
#endif
    ptx::wgmma_fence(sums);
    for (int pairs = 0; pairs < STEP_PAIRS; pairs += 16) {
      ptx::wgmma_e4m3(sums, shared.a.descriptor(0, pairs), shared.w.descriptor(0, pairs));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<0>(sums);
#ifdef STARTER
    // TODO: this step has scales of its own, and the sums are growing.
#else

    for (int i = 0; i < 4; ++i) {
      const float scale = p.a_scales[(row + i / 2 * 8) * p.steps + step] * p.w_scales[step];
      for (int j = 0; j < SIDE / 8; ++j) totals[j].at[i] += sums[j].at[i] * scale;
    }
#endif
  }

  for (int i = 0; i < 4; ++i) {
#ifdef STARTER
    const float scale = p.a_scales[(row + i / 2 * 8) * p.steps] * p.w_scales[0];
#endif
    float* first = &p.out[(row + i / 2 * 8) * SIDE + lane % 4 * 2 + i % 2];
#ifdef STARTER
    for (int j = 0; j < SIDE / 8; ++j) first[8 * j] = sums[j].at[i] * scale;
#else
    for (int j = 0; j < SIDE / 8; ++j) first[8 * j] = totals[j].at[i];
#endif
  }
}

extern "C" void project(const uint8_t* a, const float* a_scales, const uint8_t* w,
                        const float* w_scales, float* out, int steps, cudaStream_t stream) {
  Params p = {.a_scales = a_scales, .w_scales = w_scales, .out = out, .steps = steps};
  const int pairs = steps * STEP_PAIRS;
  Tile::describe(p.a, reinterpret_cast<const half*>(a), pairs, SIDE, pairs);
  Tile::describe(p.w, reinterpret_cast<const half*>(w), pairs, SIDE, pairs);
  launch_with_shared<Shared>(project_kernel, 1, WARPGROUP_SIZE, stream, p);
}
