// From gemm/tiled to gemm/register, one idea at a time, so that lesson 13 can measure each alone.
//
// STEP 1 has thread tiles, 2 adds vectorized loads, 3 warp tiles, 4 prefetching, and 5
// double-buffered registers. To stay short, they take only whole tiles of contiguous FP32 matrices.
// gemm/register takes anything. BLOCKS_PER_SM limits the registers: a step and the one before it
// race with the same, so that no gain comes from occupancy.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 13_register_steps.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp32 -DOUTPUT=fp32 -DSTEP=4 -DBLOCKS_PER_SM=1
*/
#include "params.cuh"

constexpr int BLOCK_M = 128, BLOCK_N = 128, BLOCK_K = 16, THREAD_M = 8, THREAD_N = 8;
constexpr int THREADS_N = BLOCK_N / THREAD_N, THREADS = BLOCK_M / THREAD_M * THREADS_N;

#if STEP == 1
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) gemm_step(const GemmParams p) {
  __shared__ float a_tile[BLOCK_M][BLOCK_K], b_tile[BLOCK_K][BLOCK_N];
  const int block_row = blockIdx.y * BLOCK_M, block_col = blockIdx.x * BLOCK_N;
  const int row = threadIdx.x / THREADS_N * THREAD_M, col = threadIdx.x % THREADS_N * THREAD_N;

  float sums[THREAD_M][THREAD_N] = {};  // the accumulators
  for (int first_k = 0; first_k < p.k; first_k += BLOCK_K) {
#pragma unroll 4  // all 8 at once would take too many registers
    for (int turn = 0; turn < BLOCK_M * BLOCK_K / THREADS; ++turn) {
      const int e = turn * THREADS + threadIdx.x;
      a_tile[e / BLOCK_K][e % BLOCK_K] = p.a(block_row + e / BLOCK_K, first_k + e % BLOCK_K);
      b_tile[e / BLOCK_N][e % BLOCK_N] = p.b(first_k + e / BLOCK_N, block_col + e % BLOCK_N);
    }
    __syncthreads();

#pragma unroll
    for (int k = 0; k < BLOCK_K; ++k) {
      float a[THREAD_M], b[THREAD_N];
#pragma unroll
      for (int i = 0; i < THREAD_M; ++i) a[i] = a_tile[row + i][k];
#pragma unroll
      for (int j = 0; j < THREAD_N; ++j) b[j] = b_tile[k][col + j];
#pragma unroll
      for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
        for (int j = 0; j < THREAD_N; ++j) sums[i][j] += a[i] * b[j];
      }
    }
    __syncthreads();  // nobody is still reading the tiles
  }  // the main loop

#pragma unroll
  for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) {
      store_result(p, block_row + row + i, block_col + col + j, sums[i][j]);
    }
  }
}

#else
using Float4 = Vector<float, 4>;
constexpr int VECTORS = BLOCK_M * BLOCK_K / 4 / THREADS;  // that a thread moves, of each tile
constexpr bool WARP_TILES = STEP >= 3, PREFETCH = STEP >= 4, READ_AHEAD = STEP >= 5;

// Both are stored [k][m or n]. Padding a's rows by 4 floats keeps its stores free of conflicts.
struct alignas(16) Tiles {
  float a[BLOCK_K][BLOCK_M + 4], b[BLOCK_K][BLOCK_N];
};

// A thread's share of a pair of tiles, in registers.
struct Fetched {
  Float4 a[VECTORS], b[VECTORS];
};

struct Corner {
  int row, col;
};

// Where a thread's vector v lies in the tile of a. Two lanes share a row, and so a sector.
__device__ __forceinline__ Corner in_a(int v) {
  return {int(threadIdx.x / 2), int(8 * v + threadIdx.x % 2 * 4)};
}

__device__ __forceinline__ Corner in_b(int v) {
  return {int(8 * v + threadIdx.x / 32), int(threadIdx.x % 32 * 4)};
}

__device__ __forceinline__ Fetched fetch(const GemmParams& p, Corner block, int first_k) {
  Fetched held;
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    held.a[v] = vector_at<4>(&p.a(block.row + in_a(v).row, first_k + in_a(v).col));
    held.b[v] = vector_at<4>(&p.b(first_k + in_b(v).row, block.col + in_b(v).col));
  }
  return held;
}

__device__ __forceinline__ void store(Tiles& tiles, const Fetched& held) {
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
    for (int i = 0; i < 4; ++i) tiles.a[in_a(v).col + i][in_a(v).row] = held.a[v].at[i];
    vector_at<4>(&tiles.b[in_b(v).row][in_b(v).col]) = held.b[v];
  }
}

// A thread tile is four squares of 4x4 outputs, GAP_M rows and GAP_N columns from one to the next.
constexpr int LANES_M = 4, LANES_N = 8;
constexpr int WARP_M = LANES_M * THREAD_M, WARP_N = LANES_N * THREAD_N, WARPS_N = BLOCK_N / WARP_N;
constexpr int GAP_M = WARP_TILES ? 4 * LANES_M : 4, GAP_N = WARP_TILES ? 4 * LANES_N : 4;

__device__ __forceinline__ Corner first_square(int thread) {
  if constexpr (WARP_TILES) {
    const int warp = thread / WARP_SIZE, lane = thread % WARP_SIZE;
    return {warp / WARPS_N * WARP_M + lane / LANES_N * 4,
            warp % WARPS_N * WARP_N + lane % LANES_N * 4};
  } else {
    return {thread / THREADS_N * THREAD_M, thread % THREADS_N * THREAD_N};
  }
}

__device__ __forceinline__ void multiply(float (&sums)[THREAD_M][THREAD_N], const Tiles& tiles,
                                         Corner own) {
#pragma unroll
  for (int k = 0; k < BLOCK_K; ++k) {
    const Float4 a[] = {vector_at<4>(&tiles.a[k][own.row]),
                        vector_at<4>(&tiles.a[k][own.row + GAP_M])};
    const Float4 b[] = {vector_at<4>(&tiles.b[k][own.col]),
                        vector_at<4>(&tiles.b[k][own.col + GAP_N])};
#pragma unroll
    for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
      for (int j = 0; j < THREAD_N; ++j) sums[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
    }
  }
}

// What a thread multiplies for one k.
struct Operands {
  Float4 a[2], b[2];
};

__device__ __forceinline__ Operands read(const Tiles& tiles, int k, Corner own) {
  return {{vector_at<4>(&tiles.a[k][own.row]), vector_at<4>(&tiles.a[k][own.row + GAP_M])},
          {vector_at<4>(&tiles.b[k][own.col]), vector_at<4>(&tiles.b[k][own.col + GAP_N])}};
}

__device__ __forceinline__ void add_outer_product(float (&sums)[THREAD_M][THREAD_N],
                                                  const Operands& x) {
#pragma unroll
  for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
    for (int j = 0; j < THREAD_N; ++j) sums[i][j] += x.a[i / 4].at[i % 4] * x.b[j / 4].at[j % 4];
  }
}

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM) gemm_step(const GemmParams p) {
  __shared__ Tiles tiles[PREFETCH ? 2 : 1];
  const Corner block = {int(blockIdx.y * BLOCK_M), int(blockIdx.x * BLOCK_N)};
  const Corner own = first_square(threadIdx.x);

  float sums[THREAD_M][THREAD_N] = {};
  if constexpr (!PREFETCH) {
    for (int k = 0; k < p.k; k += BLOCK_K) {
      store(tiles[0], fetch(p, block, k));  // the store waits for the loads
      __syncthreads();
      multiply(sums, tiles[0], own);
      __syncthreads();
    }
  } else if constexpr (!READ_AHEAD) {
    Fetched next = fetch(p, block, 0);
    for (int k = 0, buffer = 0; k < p.k; k += BLOCK_K, buffer ^= 1) {
      store(tiles[buffer], next);
      if (k + BLOCK_K < p.k) next = fetch(p, block, k + BLOCK_K);  // nothing waits for it yet
      __syncthreads();  // it also keeps nvcc from moving those loads below the multiply-adds
      multiply(sums, tiles[buffer], own);
    }
  }  // the two main loops

  if constexpr (READ_AHEAD) {
    Fetched next = fetch(p, block, 0);
    Operands held = {};  // read, and not yet multiplied
    for (int first_k = 0, buffer = 0; first_k < p.k; first_k += BLOCK_K, buffer ^= 1) {
      store(tiles[buffer], next);
      if (first_k + BLOCK_K < p.k) next = fetch(p, block, first_k + BLOCK_K);
      __syncthreads();
#pragma unroll
      for (int k = 0; k < BLOCK_K; ++k) {
        const Operands ahead = read(tiles[buffer], k, own);  // nothing waits for it yet
        add_outer_product(sums, held);
        held = ahead;
      }
    }
    add_outer_product(sums, held);  // the last k
  }

#pragma unroll
  for (int i = 0; i < THREAD_M; ++i) {
#pragma unroll
    for (int j = 0; j < THREAD_N; j += 4) {
      const int row = own.row + i / 4 * GAP_M + i % 4, col = own.col + j / 4 * GAP_N;
      store_results(p, block.row + row, block.col + col,
                    {{sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]}});
    }
  }
}
#endif

inline bool is_contiguous(const Matrix<const Element>& matrix, int cols) {
  return matrix.row_stride == cols && matrix.col_stride == 1 &&
         reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0;
}

EXPORT int launch(const GemmParams* p, cudaStream_t stream) {
  const bool whole_tiles = p->m % BLOCK_M == 0 && p->n % BLOCK_N == 0 && p->k % BLOCK_K == 0;
  if (!whole_tiles || !is_contiguous(p->a, p->k) || !is_contiguous(p->b, p->n) || p->k == 0) {
    return cudaErrorInvalidValue;
  }
  gemm_step<<<dim3(p->n / BLOCK_N, p->m / BLOCK_M), THREADS, 0, stream>>>(*p);
  return cudaGetLastError();
}
