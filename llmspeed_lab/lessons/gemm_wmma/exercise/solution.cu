#include <cuda_fp16.h>
#include <mma.h>
namespace wmma = nvcuda::wmma;

constexpr int DEPTH = 64, PATCH_STRIDE = 24;
#ifdef STARTER
constexpr int STRIDE = DEPTH;  // TODO, second: no bank conflicts
#else
constexpr int STRIDE = DEPTH + 8;  // nine chunks: an odd number
#endif

// out (m x n) = a (m x DEPTH) @ w.t(), where w is n x DEPTH. A block is one warp, and does 16x16.
__global__ void project_kernel(const half* a, const half* w, float* out, int m, int n) {
  __shared__ __align__(32) half a_tile[16][STRIDE];
  __shared__ __align__(32) half w_tile[16][STRIDE];
  __shared__ __align__(32) float patch[16][PATCH_STRIDE];
  const int lane = threadIdx.x, top = blockIdx.y * 16, left = blockIdx.x * 16;
  for (int e = lane; e < 16 * DEPTH; e += 32) {
    const int row = e / DEPTH, k = e % DEPTH;
    a_tile[row][k] = top + row < m ? a[(top + row) * DEPTH + k] : __float2half(0);
    w_tile[row][k] = left + row < n ? w[(left + row) * DEPTH + k] : __float2half(0);
  }
  __syncthreads();

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0.0f);
#ifdef STARTER
  // TODO, first: add a_tile @ w_tile.t() to sums, on the tensor cores.
#else
  for (int k = 0; k < DEPTH; k += 16) {
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a_slice;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> w_slice;
    wmma::load_matrix_sync(a_slice, &a_tile[0][k], STRIDE);
    wmma::load_matrix_sync(w_slice, &w_tile[0][k], STRIDE);
    wmma::mma_sync(sums, a_slice, w_slice, sums);
  }
#endif
  wmma::store_matrix_sync(&patch[0][0], sums, PATCH_STRIDE, wmma::mem_row_major);
  __syncthreads();

  for (int row = 0; row < 16 && top + row < m; ++row) {
    if (lane < 16 && left + lane < n) out[(top + row) * n + left + lane] = patch[row][lane];
  }
}

extern "C" void project(const half* a, const half* w, float* out, int m, int n) {
  project_kernel<<<dim3((n + 15) / 16, (m + 15) / 16), 32>>>(a, w, out, m, n);
}
