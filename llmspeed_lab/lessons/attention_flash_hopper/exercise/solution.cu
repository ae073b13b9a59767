#include "attention/lazy_softmax.cuh"
#include "hopper/cluster_launch.cuh"
#include "hopper/tma_tile.cuh"
#include "hopper/wgmma_ptx.cuh"

constexpr int SIDE = 64, CONSUMERS = 3, MOST_STEPS = 4;
constexpr int THREADS = CONSUMERS * WARPGROUP_SIZE;
using Tile = TmaTile<half, SIDE, SIDE>;

struct Shared {
  Tile q[CONSUMERS], k[MOST_STEPS], v[MOST_STEPS];
  Mbarrier arrived;
};

struct Params {
  CUtensorMap q, k, v;
  float* out;
  int queries, keys, steps;
};

#ifndef STARTER
// Barrier 1 + c is where consumer c meets the one before it.
__device__ void wait_for_turn(int consumer) {
  ptx::named_barrier_sync(1 + consumer, 2 * WARPGROUP_SIZE);
}

__device__ void pass_turn(int consumer) {
  ptx::named_barrier_arrive(1 + (consumer + 1) % CONSUMERS, 2 * WARPGROUP_SIZE);
}

#endif
// Each round issues the scores of one step, and weights @ values of the step before. To keep
// the rounds alike, the first multiplies weights of zero, and the last makes scores for nothing.
__device__ void consume(const Shared& shared, const Params& p, int consumer, int top) {
  LazySoftmax softmax;
  Sums scores[SIDE / 8] = {}, outputs[SIDE / 8] = {};
  FragmentA weights[SIDE / 16] = {};
#ifdef STARTER
  // TODO: in this loop, let the consumers issue in the order 0, 1, 2, 0, 1, 2, ...
#else
  if (consumer == CONSUMERS - 1) pass_turn(consumer);  // to the first
#endif
  for (int step = 0; step <= p.steps; ++step) {
    const Tile& keys = shared.k[min(step, p.steps - 1)];
    const Tile& values = shared.v[max(step - 1, 0)];
#ifndef STARTER
    wait_for_turn(consumer);
#endif
    ptx::wgmma_fence(scores);
    ptx::wgmma_fence(outputs);
    for (int k = 0; k < SIDE; k += 16) {
      ptx::wgmma<true, true>(scores, shared.q[consumer].descriptor(0, k), keys.descriptor(0, k));
    }
    for (int k = 0; k < SIDE; k += 16) {
      ptx::wgmma<false>(outputs, weights[k / 16], values.descriptor(k, 0));
    }
    ptx::wgmma_commit();
#ifndef STARTER
    pass_turn(consumer);
#endif
    ptx::wgmma_wait<0>(scores);
    ptx::wgmma_wait<0>(outputs);
    if (step == p.steps) break;

    const int seen = p.keys - step * SIDE;
    softmax.advance(scores, LOG2_E / sqrtf(SIDE), seen < SIDE, {seen, seen});
    softmax.correct(outputs);
    for (int j = 0; j < SIDE / 16; ++j) {
      weights[j] = as_fragment_a(scores[2 * j], scores[2 * j + 1]);
      scores[2 * j] = scores[2 * j + 1] = {};
    }
  }
#ifndef STARTER
  if (consumer == 0) wait_for_turn(consumer);  // the one that the last consumer has just passed
#endif

  scale_rows(outputs, 1 / sum_over_lanes<4>(softmax.sum[0]), 1 / sum_over_lanes<4>(softmax.sum[1]));
  const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
  for (int i = 0; i < SIDE / 2; ++i) {
    const int row = top + 16 * warp + i % 4 / 2 * 8 + lane / 4;
    const int col = i / 4 * 8 + lane % 4 * 2 + i % 2;
    if (row < p.queries) p.out[row * SIDE + col] = outputs[i / 4].at[i % 4];
  }
}

// One head with D = 64 and at most 256 keys, so that a block can load all that it needs at once.
__global__ void __launch_bounds__(THREADS) attend_kernel(const __grid_constant__ Params p) {
  Shared& shared = tma_shared_memory<Shared>();
  const int top = blockIdx.x * CONSUMERS * SIDE;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.arrived, 1);
    ptx::fence_for_async();
    ptx::mbarrier_arrive_expecting(shared.arrived, (CONSUMERS + 2 * p.steps) * sizeof(Tile));
    for (int i = 0; i < CONSUMERS; ++i) {
      shared.q[i].start_load(p.q, top + i * SIDE, 0, shared.arrived);
    }
    for (int step = 0; step < p.steps; ++step) {
      shared.k[step].start_load(p.k, step * SIDE, 0, shared.arrived);
      shared.v[step].start_load(p.v, step * SIDE, 0, shared.arrived);
    }
  }
  __syncthreads();
  ptx::mbarrier_wait(shared.arrived, 0);
  consume(shared, p, warp_index() / 4, top);
}

extern "C" void attend(const half* q, const half* k, const half* v, float* out, int queries,
                       int keys, cudaStream_t stream) {
  Params p = {.out = out, .queries = queries, .keys = keys, .steps = ceil_div(keys, SIDE)};
  Tile::describe(p.q, q, SIDE, queries, SIDE);
  Tile::describe(p.k, k, SIDE, keys, SIDE);
  Tile::describe(p.v, v, SIDE, keys, SIDE);
  const int blocks = ceil_div(queries, CONSUMERS * SIDE);
  launch_with_shared<Shared>(attend_kernel, blocks, THREADS, stream, p);
}
