#ifndef STARTER
// A block computes 128 x 128 of c, and each of its threads 8 x 8, in registers. The main loop takes
// k in slices of 8. While one slice is multiplied from shared memory, the next is on its way from
// global memory into registers, and from there into the other buffer.
#include "common/element.cuh"  // Vector, vector_at
#include "common/launch.cuh"   // ceil_div

constexpr int TILE = 128, SLICE = 8, THREADS = 256;
using Four = Vector<float, 4>;

// Both are stored by k, so that a thread's values for one k are neighbours. Padding a's rows by 4
// floats avoids bank conflicts when it is stored transposed.
struct alignas(16) Slices {
  float a[SLICE][TILE + 4], b[SLICE][TILE];
};

// A thread's rows are two runs of 4, half a tile apart, and so are its columns. Neighbouring
// lanes then read neighbouring 16 bytes. With one run of 8, they would meet in the same banks.
__device__ int row_in_tile(int i) { return threadIdx.x / 16 * 4 + i / 4 * (TILE / 2) + i % 4; }
__device__ int col_in_tile(int j) { return threadIdx.x % 16 * 4 + j / 4 * (TILE / 2) + j % 4; }

// Zeros outside the matrix, so that the main loop need not know where it ends.
__device__ Four load_four(const float* matrix, int rows, int cols, int row, int col) {
  if (row >= rows || col >= cols) return {};
  return vector_at<4>(matrix + int64_t(row) * cols + col);
}

// One outer product for each k: 16 values from shared memory feed 64 multiply-adds.
__device__ void multiply(const Slices& slices, Four (&accumulators)[8][2]) {
#pragma unroll
  for (int k = 0; k < SLICE; ++k) {
    Four a[2], b[2];
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      a[run] = vector_at<4>(&slices.a[k][row_in_tile(4 * run)]);
      b[run] = vector_at<4>(&slices.b[k][col_in_tile(4 * run)]);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        accumulators[i][j / 4].at[j % 4] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
      }
    }
  }
}

__global__ void __launch_bounds__(THREADS, 2)
    matmul_kernel(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ Slices buffers[2];
  const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
  // The four floats of each slice that this thread fetches.
  const int a_row = threadIdx.x / 2, a_k = threadIdx.x % 2 * 4;
  const int b_k = threadIdx.x / 32, b_col = threadIdx.x % 32 * 4;

  Four accumulators[8][2] = {};
  Four next_a = load_four(a, m, k, top + a_row, a_k);
  Four next_b = load_four(b, k, n, b_k, left + b_col);
  for (int start = 0; start < k; start += SLICE) {
    // One barrier is enough: this buffer was last read before the previous barrier.
    Slices& slices = buffers[start / SLICE % 2];
#pragma unroll
    for (int i = 0; i < 4; ++i) slices.a[a_k + i][a_row] = next_a.at[i];
    vector_at<4>(&slices.b[b_k][b_col]) = next_b;
    __syncthreads();

    next_a = load_four(a, m, k, top + a_row, start + SLICE + a_k);
    next_b = load_four(b, k, n, start + SLICE + b_k, left + b_col);
    multiply(slices, accumulators);
  }

#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (int run = 0; run < 2; ++run) {
      const int row = top + row_in_tile(i), col = left + col_in_tile(4 * run);
      if (row < m && col < n) vector_at<4>(c + int64_t(row) * n + col) = accumulators[i][run];
    }
  }
}

#endif
// c (m x n) = a (m x k) @ b (k x n), all row-major. n and k are multiples of 4.
extern "C" void matmul(const float* a, const float* b, float* c, int m, int n, int k,
                       cudaStream_t stream) {
#ifdef STARTER
  // TODO: write your kernel above, and launch it here: kernel<<<grid, block, 0, stream>>>(...).
#else
  const dim3 grid(ceil_div(n, TILE), ceil_div(m, TILE));
  matmul_kernel<<<grid, THREADS, 0, stream>>>(a, b, c, m, n, k);
#endif
}
