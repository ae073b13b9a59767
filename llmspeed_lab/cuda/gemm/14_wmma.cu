// gemm/wmma: the multiply-adds move to the tensor cores.
//
// A whole warp multiplies two 16x16 matrices of 16-bit values in one call, and adds the product to
// 16x16 FP32 accumulators. Its warp tile is made of several such fragments, so that it reuses
// each operand that it loads, as a thread did in gemm/register.
// Tensor cores know no edges, so tiles are filled up with zeros, and the zeros are multiplied too.
//
// Tunables: BLOCK_M, BLOCK_N, BLOCK_K, and PADDING, the spare elements after each row of a tile.
// Shared memory: one pair of 16-bit tiles and the epilogue's buffers, 55 KB at 128x128x64.
// Registers: 64 accumulators per thread at 128x128.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 14_wmma.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DOUTPUT=fp16 -DBLOCK_M=128 -DBLOCK_N=128 \
     -DBLOCK_K=64 -DPADDING=8
*/
#include <mma.h>

#include "params.cuh"

namespace wmma = nvcuda::wmma;

constexpr int WARPS_M = 2, WARPS_N = 4;
constexpr int THREADS = WARPS_M * WARPS_N * WARP_SIZE;
constexpr int WARP_M = BLOCK_M / WARPS_M, WARP_N = BLOCK_N / WARPS_N;
constexpr int FRAGMENTS_M = WARP_M / 16, FRAGMENTS_N = WARP_N / 16;

using FragmentA = wmma::fragment<wmma::matrix_a, 16, 16, 16, Element, wmma::row_major>;
using FragmentB = wmma::fragment<wmma::matrix_b, 16, 16, 16, Element, wmma::row_major>;
using Sums = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

template <int ROWS, int COLS>
struct alignas(32) Tile {
  static constexpr int STRIDE = COLS + PADDING;  // padded rows start in different banks
  Element at[ROWS][STRIDE];
};

struct Shared {
  Tile<BLOCK_M, BLOCK_K> a;
  Tile<BLOCK_K, BLOCK_N> b;
  Patch<WARP_N> patches[WARPS_M * WARPS_N];
};

// Copies the part of `matrix` that starts at (first_row, first_col), 16 bytes per thread at a time.
template <int ROWS, int COLS>
__device__ __forceinline__ void load_tile(Tile<ROWS, COLS>& tile,
                                          const Matrix<const Element>& matrix, int first_row,
                                          int first_col, int rows, int cols) {
  constexpr int ROWS_PER_TURN = THREADS * 8 / COLS;
  const int row = threadIdx.x * 8 / COLS, col = threadIdx.x * 8 % COLS;
  if (matrix.has_vectors<8>() && first_row + ROWS <= rows && first_col + COLS <= cols) {
    // With no branch between them, the loads are all in flight together.
#pragma unroll
    for (int r = 0; r < ROWS; r += ROWS_PER_TURN) {
      const Element* source = &matrix(first_row + row + r, 0) + first_col + col;
      vector_at<8>(&tile.at[row + r][col]) = vector_at<8>(source);
    }
    return;
  }
  // An edge, or rows that do not start at multiples of 16 bytes.
#pragma unroll 1
  for (int r = 0; r < ROWS; r += ROWS_PER_TURN) {
    vector_at<8>(&tile.at[row + r][col]) =
        load_vector<8>(matrix, first_row + row + r, first_col + col, rows, cols);
  }
}

__device__ __forceinline__ void multiply_tiles(Sums (&sums)[FRAGMENTS_M][FRAGMENTS_N],
                                               const Shared& shared, int warp_row, int warp_col) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; k += 16) {
    FragmentB b[FRAGMENTS_N];
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j) {
      wmma::load_matrix_sync(b[j], &shared.b.at[k][warp_col + 16 * j], shared.b.STRIDE);
    }
#pragma unroll
    for (int i = 0; i < FRAGMENTS_M; ++i) {
      FragmentA a;
      wmma::load_matrix_sync(a, &shared.a.at[warp_row + 16 * i][k], shared.a.STRIDE);
#pragma unroll
      for (int j = 0; j < FRAGMENTS_N; ++j) wmma::mma_sync(sums[i][j], a, b[j], sums[i][j]);
    }
  }
}

// While one block waits for its tiles, a second can multiply, if the registers leave it room.
__global__ void __launch_bounds__(THREADS, 2) gemm_wmma(const GemmParams p) {
  Shared& shared = shared_memory<Shared>();
  const int blocks_across = ceil_div(p.n, BLOCK_N);
  const int block_row = blockIdx.x / blocks_across * BLOCK_M;
  const int block_col = blockIdx.x % blocks_across * BLOCK_N;
  const int warp = threadIdx.x / WARP_SIZE;
  const int warp_row = warp / WARPS_N * WARP_M, warp_col = warp % WARPS_N * WARP_N;

  Sums sums[FRAGMENTS_M][FRAGMENTS_N];
#pragma unroll
  for (int i = 0; i < FRAGMENTS_M; ++i) {
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j) wmma::fill_fragment(sums[i][j], 0.0f);
  }

  for (int k = 0; k < p.k; k += BLOCK_K) {
    load_tile(shared.a, p.a, block_row, k, p.m, p.k);
    load_tile(shared.b, p.b, k, block_col, p.k, p.n);
    __syncthreads();
    multiply_tiles(sums, shared, warp_row, warp_col);
    __syncthreads();
  }

  // wmma does not say which lane holds which accumulator, so the epilogue goes through memory.
  Patch<WARP_N>& patch = shared.patches[warp];
#pragma unroll
  for (int i = 0; i < FRAGMENTS_M; ++i) {
#pragma unroll
    for (int j = 0; j < FRAGMENTS_N; ++j) {
      wmma::store_matrix_sync(&patch.sums[0][16 * j], sums[i][j], patch.STRIDE,
                              wmma::mem_row_major);
    }
    store_patch(p, patch, block_row + warp_row + 16 * i, block_col + warp_col);
  }
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  const int blocks = ceil_div(p->m, BLOCK_M) * ceil_div(p->n, BLOCK_N);
  return launch_with_shared<Shared>(gemm_wmma, blocks, THREADS, stream, *p);
}
