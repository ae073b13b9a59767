// The epilogue of a thin product. The blocks of a cluster have each taken a part of k, and add up
// their tiles through each other's shared memory: in a fixed order, so the bits never vary.
#pragma once
#include "../common/fragment.cuh"
#include "../hopper/async_ptx.cuh"

// ROWS x COLS of the output. If TRANSPOSED, the warps hold its transpose.
template <int ROWS, int COLS, bool TRANSPOSED>
struct alignas(16) PartialSums {
  float at[ROWS][COLS + (TRANSPOSED ? 4 : 8)];  // padded, so that deposit() has no bank conflicts

  // A warp's 16 rows of sums.
  template <int BLOCKS>
  __device__ __forceinline__ void deposit(const Sums (&sums)[BLOCKS], int first_row) {
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const int row = first_row + lane / 4 + 4 * i, col = 8 * j + lane % 4 * 2;
        const Vector<float, 2> pair = {sums[j].at[i], sums[j].at[i + 1]};
        if constexpr (TRANSPOSED) {
          at[col][row] = pair.at[0];
          at[col + 1][row] = pair.at[1];
        } else {
          vector_at<2>(&at[row][col]) = pair;
        }
      }
    }
  }

  // Each of PARTS blocks, whose ranks are RANK_STEP apart, adds up and writes a share of the tile.
  // Its first THREADS threads call this, and the others must end.
  template <int THREADS, int PARTS, int RANK_STEP, class Params>
  __device__ __forceinline__ void add_up(const Params& p, int first_row, int first_col) {
    constexpr int STRIDE = 4 * THREADS * PARTS, VECTORS = ceil_div(ROWS * COLS, STRIDE);
    const unsigned rank = ptx::cluster_rank();
    const unsigned first = 4 * (rank / RANK_STEP * THREADS + threadIdx.x);
    Vector<float, 4> totals[VECTORS] = {};

    ptx::cluster_sync();  // every part has been deposited
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const PartialSums& theirs = ptx::in_block(part * RANK_STEP + rank % RANK_STEP, *this);
#pragma unroll
      for (int v = 0; v < VECTORS; ++v) {
        const unsigned index = first + v * STRIDE;
        if (index >= ROWS * COLS) continue;
        const Vector<float, 4> addend = vector_at<4>(&theirs.at[index / COLS][index % COLS]);
#pragma unroll
        for (int i = 0; i < 4; ++i) totals[v].at[i] += addend.at[i];
      }
    }

#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      const unsigned index = first + v * STRIDE;
      if (index >= ROWS * COLS) continue;
      store_results(p, first_row + index / COLS, first_col + index % COLS, totals[v]);
    }
    // No block ends while others are reading from it. A relaxed arrival would not do: it may
    // overtake the loads before it.
    if (PARTS > 1) ptx::cluster_sync();
  }
};
