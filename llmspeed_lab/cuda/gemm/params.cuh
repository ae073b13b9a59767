// What every GEMM stage is asked to do, and how each of them writes its results.
#pragma once
#include "../common/launch.cuh"
#include "../common/matrix.cuh"

using Output = OUTPUT;  // chosen by the build, like Element

// out (m x n) = alpha * a (m x k) @ b (k x n) + beta * c.
// families/gemm/call.py packs the same fields.
struct GemmParams {
  Matrix<const Element> a, b;
  Matrix<const Output> c;
  Matrix<Output> out;
  int m, n, k;
  float alpha, beta;
};

__device__ __forceinline__ void store_result(const GemmParams& p, int row, int col, float sum) {
  float result = p.alpha * sum;
  // Skipped, not multiplied by zero: c may be missing, or hold NaN.
  if (p.beta != 0) result += p.beta * to_float(p.c(row, col));
  p.out(row, col) = from_float<Output>(result);
}

// store_result for four neighbours in a row. Those outside the output are dropped.
__device__ __forceinline__ void store_results(const GemmParams& p, int row, int col,
                                              Vector<float, 4> sums) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums.at[i] *= p.alpha;
  if (p.beta != 0) {
    const Vector<float, 4> c = to_float(load_vector<4>(p.c, row, col, p.m, p.n));
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] += p.beta * c.at[i];
  }
  store_vector(p.out, row, col, p.m, p.n, from_float<Output>(sums));
}

// Tensor cores leave each lane with scattered pairs of sums. A warp gathers 16 rows of them in
// shared memory, so that it can write whole sectors.
template <int COLS>
struct alignas(32) Patch {
  static constexpr int STRIDE = COLS + 8;  // neighbouring rows start 8 banks apart
  float sums[16][STRIDE];
};

template <int COLS>
__device__ __forceinline__ void store_patch(const GemmParams& p, const Patch<COLS>& patch,
                                            int first_row, int first_col) {
  __syncwarp();  // every lane's sums are in the patch
#pragma unroll 2
  for (int i = threadIdx.x % WARP_SIZE * 4; i < 16 * COLS; i += WARP_SIZE * 4) {
    const int row = i / COLS, col = i % COLS;
    store_results(p, first_row + row, first_col + col, vector_at<4>(&patch.sums[row][col]));
  }
  __syncwarp();  // the patch can be filled again
}
