// Kernels of one block, which run attention/flash_hopper's headers for the pictures of lesson 24.
#include "attention/lazy_softmax.cuh"
#include "attention/tile_scheduler.cuh"

constexpr int ROWS = 16, KEYS = 128;  // a warp's scores in one step

// scores is [steps, ROWS, KEYS], in units of log 2. shifts is [steps, ROWS], and moved is [steps].
__global__ void shifts_by_step(const float* scores, int steps, float* shifts, int* moved) {
  const int row = threadIdx.x / 4, col = threadIdx.x % 4 * 2;
  LazySoftmax softmax;
  for (int step = 0; step < steps; ++step, scores += ROWS * KEYS, shifts += ROWS) {
    Sums own[KEYS / 8];
    for (int i = 0; i < KEYS / 2; ++i) {
      own[i / 4].at[i % 4] = scores[(row + i % 4 / 2 * 8) * KEYS + i / 4 * 8 + col + i % 2];
    }
    softmax.advance(own, 1, false, {KEYS, KEYS});
    if (col == 0) {
      shifts[row] = softmax.max[0];
      shifts[row + 8] = softmax.max[1];
    }
    if (threadIdx.x == 0) moved[step] = softmax.has_moved;
  }
}

// A thread stands for a block. taken is [workers, rounds, 2]: a head, and a tile of it.
__global__ void tiles_by_worker(AttentionScheduler order, int rounds, int* taken) {
  for (int round = 0; round < rounds; ++round) {
    const unsigned number = AttentionScheduler::number(round, threadIdx.x, blockDim.x);
    int* place = taken + 2 * (threadIdx.x * rounds + round);
    if (number < order.count()) order.locate(number, place[0], place[1]);
  }
}

extern "C" void follow_shifts(const float* scores, int steps, float* shifts, int* moved) {
  shifts_by_step<<<1, WARP_SIZE>>>(scores, steps, shifts, moved);
}

extern "C" void deal_causal_tiles(int heads, int tiles, int workers, int rounds, int* taken) {
  tiles_by_worker<<<1, workers>>>(AttentionScheduler::covering(heads, tiles, workers, true), rounds,
                                  taken);
}
