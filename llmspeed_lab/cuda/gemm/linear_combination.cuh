// A GEMM's alpha and beta, applied to sums that are still in a tensor core's layout.
#pragma once
#include "../common/fragment.cuh"

// sums = alpha * sums + beta * c, for 16 rows from (first_row, first_col) on. `p` is like
// GemmParams.
template <class Out, int BLOCKS, class Params>
__device__ __forceinline__ void scale_and_add(Sums (&sums)[BLOCKS], const Params& p, int first_row,
                                              int first_col) {
  if (p.alpha != 1) {
#pragma unroll
    for (int i = 0; i < 4 * BLOCKS; ++i) sums[i / 4].at[i % 4] *= p.alpha;
  }
  if (p.beta == 0) return;
  const int lane = threadIdx.x % WARP_SIZE;
  const int col = first_col + lane % 4 * 2;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + lane / 4 + 8 * half, cols_left = row < p.m ? p.n - col : 0;
    const Out* c = &p.c(row, col);
#pragma unroll
    for (int i = 0; i < 2 * BLOCKS; ++i) {
      const Out value = i / 2 * 8 + i % 2 < cols_left ? *c : Out{};
      sums[i / 2].at[2 * half + i % 2] += p.beta * to_float(value);
      c += (i % 2 ? 7 : 1) * p.c.col_stride;  // a lane has two neighbours in every eight columns
    }
  }
}
