// The simplest epilogue, which suits few results, and those of a transposed product.
#pragma once
#include "../common/fragment.cuh"
#include "../common/matrix.cuh"

// A warp's 16 rows, straight from its registers. Eight lanes write neighbours of a transposed
// output.
template <class T, int BLOCKS>
__device__ __forceinline__ void store_from_registers(const Sums (&results)[BLOCKS],
                                                     const Matrix<T>& out, int rows, int cols,
                                                     int first_row, int first_col) {
  const int lane = threadIdx.x % WARP_SIZE, row = first_row + lane / 4,
            col = first_col + lane % 4 * 2;
  T* column = &out(row, col);
#pragma unroll
  for (int i = 0; i < 2 * BLOCKS; ++i) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row + 8 * half >= rows || col + i / 2 * 8 + i % 2 >= cols) continue;
      column[8 * half * out.row_stride] = from_float<T>(results[i / 2].at[2 * half + i % 2]);
    }
    column += (i % 2 ? 7 : 1) * out.col_stride;
  }
}
