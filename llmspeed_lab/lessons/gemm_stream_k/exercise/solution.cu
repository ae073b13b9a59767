#include "common/flags.cuh"  // ptx::store_release and ptx::load_acquire

constexpr int BLOCKS = 6;  // of one warp each

// Where a block's share starts, among the steps of all the rows laid end to end.
__device__ int share_start(int block, int rows, int steps) {
#ifdef STARTER
  return rows * block / BLOCKS * steps;  // TODO, first: this deals out whole rows
#else
  return rows * steps * block / BLOCKS;
#endif
}

// out[row] = the sum of a row of x, which is `steps` times 32 long. There are BLOCKS steps or more
// in all. `partials` has a float for each lane of each block, and `ready` a zero for each block.
__global__ void row_sums_kernel(const float* x, float* out, float* partials, int64_t* ready,
                                int rows, int steps) {
  const int block = blockIdx.x, lane = threadIdx.x, start = share_start(block, rows, steps);
  for (int end = share_start(block + 1, rows, steps); end > start;) {
    const int row = (end - 1) / steps, first = max(start, row * steps);
    float sum = 0;
    for (int step = first; step < end; ++step) sum += x[32 * step + lane];
#ifdef STARTER
    // TODO, second: if the row goes on after `end`, hand the sums on, and store nothing.
    // TODO, third: if the row began before `first`, take over those of the blocks before.
    for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart);
    if (lane == 0) out[row] = sum;
#else
    if (end % steps != 0) {
      partials[32 * block + lane] = sum;
      __syncwarp();
      if (lane == 0) ptx::store_release(ready[block], 1);
    } else {
      for (int other = block - 1; share_start(other + 1, rows, steps) > row * steps; --other) {
        while (!ptx::load_acquire(ready[other])) continue;
        sum += partials[32 * other + lane];
      }
      for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart);
      if (lane == 0) out[row] = sum;
    }
#endif
    end = first;
  }
}

extern "C" void row_sums(const float* x, float* out, float* partials, int64_t* ready, int rows,
                         int steps) {
  row_sums_kernel<<<BLOCKS, 32>>>(x, out, partials, ready, rows, steps);
}
